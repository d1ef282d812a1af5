// The list of cells, searched by name or id.

import { TONES, badge, cellLink, count, moreButton, problem, short } from "./parts.js";
import { h, redraw } from "./screen.js";
import { Listing } from "./watch.js";

const TYPING_MS = 150;
const COLUMNS = ["Cell", "Id", "Status", "Waits for", "Queued", "Commits"];

export function cellsPage(signal) {
  const filter = { words: "", status: "" };
  let listing, search, typing;

  function startSearch() {
    search?.abort();
    search = new AbortController();
    const { words, status } = filter;
    const query = { states: false, ...(status === "faulted" ? { faulted: true } : { status: status || null }) };
    const matches = (cell) => cell.cell.startsWith(words) || cell.name?.toLowerCase().includes(words);
    listing = new Listing("cells", query, AbortSignal.any([signal, search.signal]), matches);
    listing.key = `${status} ${words}`;
  }

  const changing = (field) => (event) => {
    filter[field] = event.target.value.trim().toLowerCase();
    clearTimeout(typing);
    typing = setTimeout(() => {
      startSearch();
      listing.now();
      redraw();
    }, TYPING_MS);
  };

  const toolbar = () =>
    h(
      "div.toolbar",
      h("input", {
        type: "search",
        "aria-label": "Search",
        placeholder: "Search by name or id",
        oninput: changing("words"),
      }),
      h(
        "select",
        { "aria-label": "Status", onchange: changing("status") },
        h("option", { value: "" }, "Any status"),
        Object.keys(TONES).map((status) => h("option", { value: status }, status.replace("-", " "))),
      ),
      h("span.tally", { role: "status" }, tally(listing)),
    );

  startSearch();
  return {
    title: () => "Cells",
    get watches() {
      return [listing];
    },
    tick: () => listing.rows.some(({ status }) => status === "running") && listing.soon(),
    heard({ cell, index }) {
      if (index === 0 || filter.status || listing.has(cell)) listing.soon();
    },
    view: () => [h("h1.unseen", "Cells"), toolbar(), problem(listing.error), table(listing), moreButton(listing)],
  };
}

function tally({ rows, found, more, loaded, exhausted }) {
  if (!loaded) return "Searching…";
  const all = `${count(found)}${exhausted ? "" : "+"} ${found === 1 ? "cell" : "cells"}`;
  return more ? `${count(rows.length)} of ${all}` : all;
}

function table({ key, rows, more, loaded }) {
  if (loaded && !rows.length) {
    return h("div.empty", h("h2", "No cells found"), h("p", h("code", "cell create FILE"), " makes one."));
  }
  // The server pages by id, so an order by name would be true only of a whole list.
  const byName = (a, b) => (a.name ?? "").localeCompare(b.name ?? "", "en", { numeric: true });
  return h(
    "table.panel",
    h(
      "thead",
      h(
        "tr",
        COLUMNS.map((column) => h("th", column)),
      ),
    ),
    h("tbody.steady", { key }, (more ? rows : rows.toSorted(byName)).map(row)),
  );
}

function row(cell) {
  const words = [cell.status, cell.lifecycle !== "active" && cell.lifecycle, cell.fault !== null && "faulted"];
  return h(
    "tr",
    { key: cell.cell },
    h("td", cellLink(cell)),
    h("td", h("code", short(cell.cell))),
    h("td", words.filter(Boolean).map(badge)),
    h("td", h("code", cell.act)),
    h("td", count(cell.queued)),
    h("td", count(cell.head.index + 1)),
  );
}
