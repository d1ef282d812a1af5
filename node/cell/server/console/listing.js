// Lists. The server orders, filters and counts the rows, so a list reads only those that it shows.
// The search and the length are in the address.

import { address, amend } from "./address.js";
import { get } from "./api.js";
import { count, counted } from "./parts.js";
import { h, redraw } from "./screen.js";

const FIRST_ROWS = 50;
const LARGEST_PAGE = 1000;
const TYPING_MS = 150;

export const rowsWanted = (first = FIRST_ROWS) => Math.max(first, Math.trunc(Number(address.query.rows)) || 0);

/** The first rows of a resource that the server gives in pages, such as `cells` or `operations`. */
export class Listing {
  rows = [];
  isLoaded = false;
  hasMore = false;
  #resource;
  #query = {};

  constructor(resource) {
    this.#resource = resource;
  }

  async load(query, signal, wanted = rowsWanted()) {
    if (JSON.stringify(query) !== JSON.stringify(this.#query)) {
      const isTyping = query.search && query.search !== this.#query.search;
      Object.assign(this, { rows: [], isLoaded: false, hasMore: false });
      this.#query = query;
      // The server cannot be called off, so it is not asked about each letter.
      if (isTyping) await new Promise((resolve) => setTimeout(resolve, TYPING_MS));
    }
    let found = [];
    let after = null;
    // A filtered page may be short, so each request looks further than the one before.
    for (let limit = wanted; ; limit *= 4) {
      const page = await get(this.#resource, { ...query, after, limit: Math.min(limit, LARGEST_PAGE) }, signal);
      signal.throwIfAborted();
      found = found.concat(page[this.#resource]);
      after = page.next;
      if (!after || found.length >= wanted) break;
      if (!this.isLoaded) {
        this.rows = found;
        redraw();
      }
    }
    Object.assign(this, { rows: found.slice(0, wanted), isLoaded: true, hasMore: !!after || found.length > wanted });
  }
}

/** Gives a function for a page's `moved`, which reloads `watch` when one of these parameters has changed. */
export function reloadOn(watch, ...parameters) {
  const read = () => JSON.stringify(parameters.map((name) => address.query[name]));
  let last = read();
  return () => {
    if (read() === last) return;
    last = read();
    watch.now();
  };
}

export const moreButton = ({ rows, hasMore }) =>
  hasMore && h("button.more", { onclick: () => amend({ rows: rows.length * 2 }) }, "Show more");

export const searchBox = (placeholder) =>
  h("input", {
    type: "search",
    "aria-label": "Search",
    placeholder,
    value: address.query.search ?? "",
    oninput: ({ target }) => amend({ search: target.value, rows: null }),
  });

/** How many rows are shown. `total` is the server's count of them all, which it does not have for a search. */
export function tally({ rows, isLoaded, hasMore }, noun, total = null) {
  let words = counted(rows.length, noun);
  if (!isLoaded) words = address.query.search || address.query.where ? `Searching… ${words} so far` : "Loading…";
  else if (hasMore && total > rows.length) words = `${count(rows.length)} of ${counted(total, noun)}`;
  else if (hasMore) words = `The first ${words}`;
  return h("span.tally", { role: "status" }, words);
}

/** A list beside what is selected in it. A narrow screen shows one of the two. `hint` stands in for a selection. */
export const splitView = (items, selection, hint) =>
  h("div.split", h("div.items.panel", { tabindex: -1 }, items), selection || (hint && h("p.hint.quiet", hint)));

/**
 * A column has a `title` and `draw(row)`. It may be a `number`, and `optional` if a narrow screen can do without it.
 * `keyOf(row)` says which row is the same one from draw to draw.
 */
export function table(columns, rows, keyOf) {
  const classes = ({ number, optional }) => `${number ? ".number" : ""}${optional ? ".optional" : ""}`;
  const heading = (column) => h(`th${classes(column)}`, column.title);
  const line = (row) => columns.map((column) => h(`td${classes(column)}`, column.draw(row)));
  const lines = rows.map((row) => h("tr", { key: keyOf(row) }, line(row)));
  return h("table.panel", h("thead", h("tr", columns.map(heading))), h("tbody", lines));
}
