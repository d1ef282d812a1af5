// The first page: everything that waits for a person, in a list, and the one item that is selected.
//
// The list has no buttons, so it may change at any time. Only the operator changes the selection.

import { address, amend, linkWith } from "../address.js";
import { get } from "../api.js";
import { cardView, cardsOf, operationKey, readCell } from "../cards.js";
import { Listing, moreButton, reloadOn, rowsWanted, searchBox, splitView, tally } from "../listing.js";
import { fieldLine } from "../noun.js";
import { TONES, actOf, badge, count, empty, label, nothingMatches, problem, when } from "../parts.js";
import { h, redraw } from "../screen.js";
import { Watch } from "../watch.js";

// The most urgent come first. `summary` gives a row's second line, and `total` takes the answer of `status`.
const GROUPS = [
  {
    status: "unknown-outcome",
    title: "Unknown outcomes",
    advice: "It may or may not have happened. Check with the outside system, then say which.",
    resource: "operations",
    // The list also has those that a lookup may yet settle, which `attention` leaves out.
    total: ({ waiting }) => waiting.reduce((sum, row) => sum + (row.status === "unknown-outcome" ? row.count : 0), 0),
    query: { status: "unknown-outcome" },
    summary: operationSummary,
  },
  {
    status: "awaiting-approval",
    title: "Approvals",
    advice: "Nothing is carried out until you approve it.",
    resource: "operations",
    total: ({ attention }) => attention.approvals,
    query: { status: "awaiting-approval" },
    summary: operationSummary,
  },
  {
    status: "faulted",
    title: "Stuck or with faults",
    advice: "Deal with the cause first. The cell's page shows what led to this.",
    resource: "cells",
    total: ({ attention }) => attention.faults,
    query: { attention: true, states: false },
    summary: (cell) => cell.fault ?? "It is stuck, and its fault has been dismissed.",
  },
  {
    status: "paused",
    title: "Paused",
    advice: "Somebody paused this cell, or it came as a copy.",
    resource: "cells",
    total: ({ lifecycles }) => lifecycles.paused ?? 0,
    query: { status: "paused", states: false },
    summary: (cell) => cell.reason ?? `${count(cell.queued)} queued`,
  },
];

function operationSummary(wait) {
  return [h("code.act", actOf(wait)), " ", fieldLine(wait, "arguments")];
}

/** In the address, an item is its cell and the key of its card. */
const itemOf = ({ group, row }) => `${row.cell}_${row.operation ? operationKey(row) : group.status}`;

export function attentionPage(signal) {
  const groups = GROUPS.map((group) => ({ ...group, listing: new Listing(group.resource) }));
  const lists = new Watch(loadLists, signal);
  const selection = new Watch(loadSelection, signal);
  const reloadLists = reloadOn(lists, "search", "kind", "rows");
  const chosen = () => groups.filter(({ status }) => status === (address.query.kind ?? status));
  let selected = select(address.query.item);
  let figures = null;

  async function loadLists(signal) {
    const { search } = address.query;
    const loads = chosen().map(({ listing, query }) => listing.load({ ...query, search }, signal));
    [figures] = await Promise.all([get("status", {}, signal), ...loads]);
  }

  async function loadSelection(signal) {
    const { cell, key } = selected;
    if (!cell) return;
    const view = await readCell(encodeURIComponent(cell), signal).catch((error) => {
      if (error.code === "not-found") selected.card = null;
      throw error;
    });
    const card = cardsOf(view).find((each) => each.key === key);
    Object.assign(selected, { card: card ?? selected.card, hasEnded: !card });
  }

  function moved() {
    reloadLists();
    const left = selected.item;
    if (address.query.item === left) return;
    selected = select(address.query.item);
    selection.error = null;
    selection.now();
    redraw();
    const row = [...document.querySelectorAll("a.item")].find((link) => link.getAttribute("key") === left);
    (document.querySelector(".selection") ?? row)?.focus();
  }

  function view() {
    const list = joined(chosen());
    const entries = list.rows;
    const isCounted = figures && !address.query.search;
    const total = isCounted ? chosen().reduce((sum, group) => sum + group.total(figures), 0) : null;
    const position = entries.findIndex((entry) => itemOf(entry) === selected.item);
    if (position >= 0) selected.position = position;
    const next = entries[position >= 0 ? position + 1 : selected.position];
    return h(
      `div.list-page${selected.item ? ".has-selection" : ""}`,
      h("h1.unseen", "Attention"),
      h("div.tiles", groups.map((group) => tile(group, figures))),
      h("div.toolbar", searchBox("Search names, acts and arguments"), tally(list, "item", total)),
      problem(lists.error),
      splitView(
        [entries.map(item), moreButton(list), list.isLoaded && !entries.length && nothing()],
        selected.item && selectionView(selected, selection.error, next),
        entries.length > 0 && "Choose an item to deal with it.",
      ),
    );
  }

  return {
    title: () => "Attention",
    watches: [lists, selection],
    heard: ({ cell }) => (cell === selected.cell ? [lists, selection] : [lists]),
    moved,
    view,
  };
}

function select(item) {
  const [cell, key] = item?.split("_") ?? [];
  return { item, cell, key, card: null, hasEnded: false, position: 0 };
}

/** The groups as one list. Each has read enough rows to fill it, so none is missing in between. */
function joined(groups) {
  const entries = groups.flatMap((group) => group.listing.rows.map((row) => ({ group, row })));
  return {
    rows: entries.slice(0, rowsWanted()),
    isLoaded: groups.every(({ listing }) => listing.isLoaded),
    hasMore: entries.length > rowsWanted() || groups.some(({ listing }) => listing.hasMore),
  };
}

function tile({ status, title, total }, figures) {
  const number = figures && total(figures);
  const isChosen = address.query.kind === status;
  return h(
    `button.tile.${number ? TONES[status] : "plain"}`,
    { "aria-pressed": String(isChosen), onclick: () => amend({ kind: isChosen ? null : status, rows: null }) },
    h("b", figures ? count(number) : "…"),
    h("span", title),
  );
}

function item(entry) {
  const { group, row } = entry;
  const key = itemOf(entry);
  return h(
    "a.item",
    { key, href: linkWith({ item: key }), "aria-current": key === address.query.item && "true" },
    h("span.name", label(row)),
    badge(group.status),
    h("span.summary", group.summary(row)),
    row.at !== undefined && when(row.at),
  );
}

function selectionView({ item, card, hasEnded }, error, next) {
  const advice = GROUPS.find(({ status }) => status === card?.status)?.advice;
  return h(
    "section.selection.stack",
    { key: item, tabindex: -1, "aria-label": "Selected item" },
    problem(error),
    card && cardView(card, hasEnded),
    hasEnded && h("p.quiet", "This has been dealt with, or has moved on. The cell's history says how."),
    !hasEnded && !error && h("p.quiet", card ? advice : "Loading…"),
    h(
      "div.onward",
      next && h("a.button", { href: linkWith({ item: itemOf(next) }) }, "Next item"),
      h("a.button", { href: linkWith({ item: null }) }, "Back to the list"),
    ),
  );
}

const nothing = () =>
  address.query.search || address.query.kind
    ? nothingMatches()
    : empty("Nothing needs you", "There are no unknown outcomes, approvals, faults or paused cells.");
