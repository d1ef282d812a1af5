// Lists: reading all their rows, searching them, and showing a part. The search and the length are in the address.

import { address, amend } from "./address.js";
import { get } from "./api.js";
import { count } from "./parts.js";
import { h, redraw } from "./screen.js";

const FIRST_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });

/** Named cells come first. */
export const byName = (a, b) => !a.name - !b.name || collator.compare(a.name ?? a.cell, b.name ?? b.cell);

/** Text as it is compared in a search: without case or accents, however it was composed. */
const folded = (text) =>
  text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .toUpperCase();

/**
 * Every row of `cells` or `operations`. The order, the total and the search are made here, so they take all the pages.
 * `order` compares two rows, and `words` gives the texts by which one is found besides its cell.
 */
export class Listing {
  rows = [];
  isComplete = false;
  #options;
  #query;
  #texts = new WeakMap();

  constructor({ resource, order, words = () => [] }) {
    this.#options = { resource, order, words };
  }

  async load(query, signal) {
    const { resource, order } = this.#options;
    if (JSON.stringify(query) !== this.#query) {
      this.#query = JSON.stringify(query);
      this.rows = [];
      this.isComplete = false;
    }
    let found = [];
    let after = null;
    do {
      const page = await get(resource, { ...query, after }, signal);
      found = found.concat(page[resource]);
      after = page.next;
      // The first time, rows are shown as they come. Waiting for twice as many keeps the sorting cheap.
      if (!after || (!this.isComplete && found.length >= 2 * this.rows.length)) {
        this.rows = found.toSorted(order);
        this.isComplete = !after;
        redraw();
      }
    } while (after);
  }

  /** The rows that match the search. Each of its words must be in a row's texts, or begin its cell's id. */
  get matches() {
    const wanted = folded(address.query.search ?? "").match(/\S+/g) ?? [];
    const has = (row, word) => this.#textOf(row).includes(word) || row.cell.startsWith(word.toLowerCase());
    return wanted.length ? this.rows.filter((row) => wanted.every((word) => has(row, word))) : this.rows;
  }

  #textOf(row) {
    if (!this.#texts.has(row)) this.#texts.set(row, folded([row.name, ...this.#options.words(row)].join("\n")));
    return this.#texts.get(row);
  }
}

const rowsWanted = () => (Number(address.query.rows) > 0 ? Number(address.query.rows) : FIRST_ROWS);

export const firstRows = (rows) => rows.slice(0, rowsWanted());

export const moreButton = (rows) =>
  rows.length > rowsWanted() && h("button.more", { onclick: () => amend({ rows: rowsWanted() * 2 }) }, "Show more");

export const searchBox = (placeholder) =>
  h("input", {
    type: "search",
    "aria-label": "Search",
    placeholder,
    value: address.query.search ?? "",
    oninput: ({ target }) => amend({ search: target.value, rows: null }),
  });

/** How many rows are shown, and of how many. */
export function tally(rows, isComplete, noun) {
  const all = `${count(rows.length)} ${noun}${rows.length === 1 ? "" : "s"}`;
  const words = rows.length > rowsWanted() ? `${count(rowsWanted())} of ${all}` : all;
  return h("span.tally", { role: "status" }, isComplete ? words : `${words} so far…`);
}
