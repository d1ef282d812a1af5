// The list of cells, in order of name.

import { address, amend } from "../address.js";
import { Listing, byName, firstRows, moreButton, searchBox, tally } from "../listing.js";
import { TONES, badge, cellLink, count, empty, problem, short } from "../parts.js";
import { h } from "../screen.js";
import { Watch } from "../watch.js";

const COLUMNS = ["Cell", "Status", "Id", "Waits for", "Queued", "Commits"];

/** A lease can lapse, and a retired cell can be purged, without a commit. */
const mayChangeUnheard = ({ status, lifecycle }) => status === "running" || lifecycle === "retired";

export function cellsPage(signal) {
  const listing = new Listing({ resource: "cells", order: byName });
  const watch = new Watch(load, signal);
  let status;

  function load(signal) {
    status = address.query.status;
    return listing.load({ states: false, ...(status === "faulted" ? { faulted: true } : { status }) }, signal);
  }

  function view() {
    const { matches, isComplete } = listing;
    return [
      h("h1.unseen", "Cells"),
      h("div.toolbar", searchBox("Search by name or id"), statusFilter(), tally(matches, isComplete, "cell")),
      problem(watch.error),
      matches.length ? table(firstRows(matches)) : isComplete && nothing(),
      moreButton(matches),
    ];
  }

  return {
    title: () => "Cells",
    watches: [watch],
    heard: () => watch.soon(),
    tick: () => (status || listing.rows.some(mayChangeUnheard)) && watch.soon(),
    moved: () => address.query.status !== status && watch.now(),
    view,
  };
}

function statusFilter() {
  const option = (value, words) => h("option", { value, selected: value === (address.query.status ?? "") }, words);
  return h(
    "select",
    { "aria-label": "Status", onchange: ({ target }) => amend({ status: target.value, rows: null }) },
    option("", "Any status"),
    Object.keys(TONES).map((status) => option(status, status.replace("-", " "))),
  );
}

const nothing = () =>
  address.query.search || address.query.status
    ? empty("No cell matches", "Change the search or the status.")
    : empty("There are no cells yet", h("code", "cell create FILE"), " makes one.");

function table(cells) {
  const headings = COLUMNS.map((column) => h("th", column));
  return h("table.cells.panel", h("thead", h("tr", headings)), h("tbody", cells.map(row)));
}

function row(cell) {
  const words = [cell.status, cell.lifecycle !== "active" && cell.lifecycle, cell.fault !== null && "faulted"];
  const badges = words.map((word) => word && badge(word));
  return h(
    "tr",
    { key: cell.cell },
    h("td", cellLink(cell)),
    h("td", badges),
    h("td.quiet", h("code", short(cell.cell))),
    h("td", h("code", cell.act)),
    h("td", count(cell.queued)),
    h("td", count(cell.head.index + 1)),
  );
}
