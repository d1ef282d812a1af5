// The first page: everything that waits for a person, in a list, and the one item that is selected.
//
// The list has no buttons, so it may change at any time. Only the operator changes the selection.

import { address, amend, linkWith } from "../address.js";
import { cardView, cardsOf, operationKey, readCell } from "../cards.js";
import { Listing, byName, firstRows, moreButton, searchBox, tally } from "../listing.js";
import { fieldLine, nounText } from "../noun.js";
import { TONES, badge, count, empty, label, problem, when } from "../parts.js";
import { h, redraw } from "../screen.js";
import { Watch } from "../watch.js";

const OPERATIONS = {
  resource: "operations",
  order: (a, b) => a.at - b.at || byName(a, b),
  words: (wait) => [wait.act, wait.doubt, wait.operation, nounText(wait.arguments ?? null)],
};
const CELLS = { resource: "cells", order: byName, words: (cell) => [cell.fault, cell.reason] };

// The most urgent come first. `summary` gives a row's second line.
const GROUPS = [
  {
    status: "unknown-outcome",
    title: "Unknown outcomes",
    advice: "It may or may not have happened. Check with the outside system, then say which.",
    list: OPERATIONS,
    query: { status: "unknown-outcome" },
    summary: operationSummary,
  },
  {
    status: "awaiting-approval",
    title: "Approvals",
    advice: "Nothing is carried out until you approve it.",
    list: OPERATIONS,
    query: { status: "awaiting-approval" },
    summary: operationSummary,
  },
  {
    status: "faulted",
    title: "Faults",
    advice: "Look into it on the cell's page, and dismiss it once it is dealt with.",
    list: CELLS,
    query: { faulted: true, states: false },
    summary: (cell) => cell.fault,
  },
  {
    status: "paused",
    title: "Paused",
    advice: "Somebody paused this cell, or it came as a copy.",
    list: CELLS,
    query: { status: "paused", states: false },
    summary: (cell) => cell.reason ?? `${count(cell.queued)} queued`,
  },
];

function operationSummary(wait) {
  return [h("code.act", wait.act), " ", fieldLine(wait, "arguments")];
}

/** In the address, an item is its cell and the key of its card. */
const itemOf = ({ group, row }) => `${row.cell}_${row.operation ? operationKey(row) : group.status}`;

export function attentionPage(signal) {
  const groups = GROUPS.map((group) => ({ ...group, listing: new Listing(group.list) }));
  const lists = new Watch(loadLists, signal);
  const selection = new Watch(loadSelection, signal);
  let selected = select(address.query.item);

  async function loadLists(signal) {
    for (const { listing, query } of groups) await listing.load(query, signal);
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
    const chosen = groups.filter(({ status }) => status === (address.query.kind ?? status));
    const entries = chosen.flatMap((group) => group.listing.matches.map((row) => ({ group, row })));
    const isComplete = groups.every(({ listing }) => listing.isComplete);
    const position = entries.findIndex((entry) => itemOf(entry) === selected.item);
    if (position >= 0) selected.position = position;
    const next = entries[position >= 0 ? position + 1 : selected.position];
    return h(
      `div.attention${selected.item ? ".has-selection" : ""}`,
      h("h1.unseen", "Attention"),
      h("div.tiles", groups.map(tile)),
      h("div.toolbar", searchBox("Search names, acts, arguments and reasons"), tally(entries, isComplete, "item")),
      problem(lists.error),
      h(
        "div.split",
        h(
          "div.items.panel",
          { tabindex: -1 },
          firstRows(entries).map(item),
          moreButton(entries),
          isComplete && !entries.length && nothing(),
        ),
        selected.item
          ? selectionView(selected, selection.error, next)
          : entries.length > 0 && h("p.hint.quiet", "Choose an item to deal with it."),
      ),
    );
  }

  return {
    title: () => "Attention",
    watches: [lists, selection],
    heard({ cell }) {
      lists.soon();
      if (cell === selected.cell) selection.soon();
    },
    tick() {
      lists.soon();
      selection.soon();
    },
    moved,
    view,
  };
}

function select(item) {
  const [cell, key] = item?.split("_") ?? [];
  return { item, cell, key, card: null, hasEnded: false, position: 0 };
}

function tile({ status, title, listing }) {
  const { rows, isComplete } = listing;
  const isChosen = address.query.kind === status;
  return h(
    `button.tile.${rows.length ? TONES[status] : "plain"}`,
    { "aria-pressed": String(isChosen), onclick: () => amend({ kind: isChosen ? null : status, rows: null }) },
    h("b", isComplete ? count(rows.length) : rows.length ? `${count(rows.length)}+` : "…"),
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
    ? empty("Nothing matches", "Change the search, or choose another kind above.")
    : empty("Nothing needs you", "There are no unknown outcomes, approvals, faults or paused cells.");
