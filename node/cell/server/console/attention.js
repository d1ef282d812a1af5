// The first page: everything that waits for a person, the most urgent first.

import { faultCard, operationCard, pausedCard } from "./cards.js";
import { count, moreButton, problem } from "./parts.js";
import { h } from "./screen.js";
import { Listing } from "./watch.js";

// `kinds` are the records that can add a row. Any commit of a listed cell can end one.
const GROUPS = [
  {
    title: "Unknown outcomes",
    advice: "Each may or may not have happened. Check with the outside system, then say which.",
    tone: "bad",
    source: ["operations", { status: "unknown-outcome" }],
    kinds: ["attempt", "doubt"],
    card: operationCard,
  },
  {
    title: "Approvals",
    advice: "Nothing is carried out until you approve it.",
    tone: "ask",
    source: ["operations", { status: "awaiting-approval" }],
    kinds: ["operation", "grant"],
    card: operationCard,
  },
  {
    title: "Faults",
    advice: "The last event failed and left the state as it was, or a message was not delivered.",
    tone: "bad",
    source: ["cells", { faulted: true, states: false }],
    kinds: ["fault", "failure"],
    card: faultCard,
  },
  {
    title: "Paused",
    advice: "These take no new work until they are resumed.",
    tone: "held",
    source: ["cells", { status: "paused", states: false }],
    kinds: ["lifecycle"],
    card: pausedCard,
  },
];

export function attentionPage(signal) {
  const unretired = (row) => row.lifecycle !== "retired";
  const groups = GROUPS.map((group) => ({ ...group, listing: new Listing(...group.source, signal, unretired) }));
  return {
    title: () => "Attention",
    watches: groups.map(({ listing }) => listing),
    tick: () => groups[0].listing.soon(),
    heard({ cell, records }) {
      for (const { listing, kinds } of groups) {
        if (listing.has(cell) || records.some(({ kind }) => kinds.includes(kind))) listing.soon();
      }
    },
    view() {
      const clear = groups.every(({ listing }) => listing.loaded && !listing.error && !listing.rows.length);
      return [
        h("h1.unseen", "Attention"),
        h("div.tiles", groups.map(tile)),
        h("div.steady.stack", groups.map(section), clear && allClear()),
      ];
    },
  };
}

function tile({ title, tone, listing }) {
  const { found, loaded, exhausted, error } = listing;
  const figure = error ? "?" : found || loaded ? count(found) + (exhausted ? "" : "+") : "…";
  const onclick = () => document.getElementById(title)?.scrollIntoView();
  return h(`button.tile.${found ? tone : "plain"}`, { onclick }, h("b", figure), h("span", title));
}

function section({ title, advice, listing, card }) {
  if (!listing.rows.length && !listing.error) return null;
  return [
    h("header.group", { key: title, id: title }, h("h2", title), problem(listing.error) ?? h("p", advice)),
    listing.rows.toSorted((a, b) => a.at - b.at).map(card),
    listing.more && h("div", { key: `more ${title}` }, moreButton(listing)),
  ];
}

const allClear = () =>
  h("div.empty", h("h2", "Nothing needs you"), h("p", "No unknown outcomes, approvals, faults or paused cells."));
