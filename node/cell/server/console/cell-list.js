// A list of cells with its filters, oldest first: all the tenant's, or one program's.

import { address, amend } from "./address.js";
import { get } from "./api.js";
import { Listing, moreButton, reloadOn, searchBox, table, tally } from "./listing.js";
import { fieldLine } from "./noun.js";
import { TONES, actOf, cellLink, count, nothingMatches, problem, standing, when } from "./parts.js";
import { h, redraw } from "./screen.js";
import { Watch } from "./watch.js";

const NO_CELLS = { cells: 0, faulted: 0, statuses: {}, lifecycles: {}, endings: {} };

const COLUMNS = [
  { title: "Cell", draw: cellLink },
  { title: "Status", draw: standing },
  { title: "Progress", optional: true, draw: (cell) => cell.progress !== null && fieldLine(cell, "progress") },
  { title: "Waits for", optional: true, draw: (cell) => h("code", actOf(cell)) },
  { title: "Version", optional: true, number: true, draw: (cell) => cell.version },
  { title: "Queued", optional: true, number: true, draw: (cell) => count(cell.queued) },
  { title: "Changed", optional: true, number: true, draw: (cell) => when(cell.changed_at) },
];

/** One program's counts, from the answer of `status`. */
export const countsOf = (status, program) => status.programs.find((each) => each.program === program) ?? NO_CELLS;

/** How many cells the list has with this word as its status filter. */
function countWith(counts, word) {
  if (!word) return counts.cells;
  if (word === "faulted") return counts.faulted;
  return counts.statuses[word] ?? counts.lifecycles[word] ?? counts.endings[word] ?? 0;
}

export class CellList {
  counts = null;
  #listing = new Listing("cells");
  #program;
  #named = null; // The cell whose whole name or key is the search.

  constructor(signal, program = null) {
    this.#program = program;
    const load = (signal) => Promise.all([this.#loadNamed(signal), this.#loadRows(signal), this.#loadCounts(signal)]);
    this.watch = new Watch(load, signal);
    this.moved = reloadOn(this.watch, "search", "status", "where", "rows");
  }

  #loadRows(signal) {
    const { search, status, where } = address.query;
    const filter = status === "faulted" ? { faulted: true } : { status };
    return this.#listing.load({ program: this.#program, search, where, states: false, ...filter }, signal);
  }

  /** A search may have to look at every cell, while a whole name is found at once. */
  async #loadNamed(signal) {
    const { search } = address.query;
    if (!search?.trim()) return;
    const prefix = this.#program === null || search.startsWith(`${this.#program}/`) ? "" : `${this.#program}/`;
    const name = prefix + search.trim();
    // Most searches are no name, and any other trouble is reported for the rows.
    const cell = await get(`cells/${encodeURIComponent(name)}`, { states: false }, signal).catch(() => null);
    if (signal.aborted) return;
    this.#named = cell?.name === name ? { search, cell } : null;
    redraw();
  }

  async #loadCounts(signal) {
    const status = await get("status", {}, signal);
    this.counts = this.#program === null ? status : countsOf(status, this.#program);
    redraw();
  }

  /** `whenEmpty` is shown if there is no cell, even with no filter. */
  view(whenEmpty) {
    const { search, status, where } = address.query;
    const listing = this.#listing;
    const total = this.counts && !search && !where ? countWith(this.counts, status) : null;
    const named = search && this.#named?.search === search && this.#named.cell;
    const nothing = search || status || where ? nothingMatches() : whenEmpty;
    return [
      h(
        "div.toolbar",
        searchBox("Search by name or id"),
        statusFilter(this.counts),
        whereFilter(),
        !this.watch.error && tally(listing, "cell", total),
      ),
      problem(this.watch.error),
      named && h("p.named", "Go to ", cellLink(named), " ", standing(named)),
      listing.rows.length ? table(COLUMNS, listing.rows, (row) => row.cell) : listing.isLoaded && nothing,
      moreButton(listing),
    ];
  }
}

function statusFilter(counts) {
  const option = (value, words) =>
    h(
      "option",
      { value, selected: value === (address.query.status ?? "") },
      counts ? `${words} (${count(countWith(counts, value))})` : words,
    );
  return h(
    "select",
    { "aria-label": "Status", onchange: ({ target }) => amend({ status: target.value, rows: null }) },
    option("", "Any status"),
    Object.keys(TONES).map((status) => option(status, status.replace("-", " "))),
  );
}

/** Half of an expression is a mistake, so this one waits for Enter. */
const whereFilter = () =>
  h("input.where", {
    "aria-label": "Where",
    placeholder: "Where, as in ~mem.total > 100",
    spellcheck: "false",
    autocapitalize: "off",
    value: address.query.where ?? "",
    onchange: ({ target }) => amend({ where: target.value.trim(), rows: null }),
  });
