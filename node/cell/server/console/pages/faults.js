// What went wrong, grouped by cause. A selected cause can be redriven or dismissed whole, or one fault at a time.

import { address, linkWith } from "../address.js";
import { dismissFaults, redriveFaults } from "../fault-commands.js";
import { Listing, moreButton, reloadOn, rowsWanted, searchBox, splitView, tally } from "../listing.js";
import {
  badge,
  brief,
  cellLink,
  control,
  count,
  counted,
  empty,
  label,
  nothingMatches,
  problem,
  roleNote,
  when,
} from "../parts.js";
import { h, redraw } from "../screen.js";
import { Watch } from "../watch.js";

const FAULTS_READ = 5000;
const ROWS_SHOWN = 50;

const ADVICE = {
  bug: "The code met an error. Deploy a fix, and then redrive.",
  "half-done": "An effect happened and the event did not finish. If no redrive can finish it, put it right and dismiss it.",
  undelivered: "A message or an event did not reach its end. Deal with it, and then dismiss it.",
  unread: "The workflow ended without reading this event. Deal with it, and then dismiss it.",
};

/** Faults have one cause if they arose at one place, for reasons that differ only in their numbers and ids. */
function causeOf({ program, kind, file, line, reason }) {
  const wording = brief(reason.replace(/\b[0-9a-f]{8,}\b|\d+/g, "#"));
  return JSON.stringify([program, kind, file, line, wording]);
}

/** The causes keep the order of their oldest faults, so that a new fault moves none of them. */
const groupByCause = (faults) => [...Map.groupBy(faults, causeOf)].map(([key, faults]) => ({ key, faults }));

const faultKey = ({ event, index }) => `${event}.${index}`;
const placeOf = ({ program, file, line }) =>
  [program ?? "no program", file && `${file}:${line}`].filter(Boolean).join(" · ");

export function faultsPage(signal) {
  const listing = new Listing("faults");
  const load = (signal) => listing.load({ search: address.query.search }, signal, rowsWanted(FAULTS_READ));
  const watch = new Watch(load, signal);
  const reloadList = reloadOn(watch, "search", "rows");
  const shown = { causes: ROWS_SHOWN, faults: ROWS_SHOWN };
  let grouped = { rows: null, causes: [] };
  let selection = null;

  function moved() {
    reloadList();
    const before = selection;
    selection = `${address.query.cause} ${address.query.fault}`;
    if (before === selection) return;
    redraw();
    if (document.activeElement.type !== "search") document.querySelector(".selection")?.focus();
  }

  /** The first of `rows`, and a button for more. */
  function firstOf(rows, name, draw) {
    const onclick = () => {
      shown[name] *= 2;
      redraw();
    };
    const more = rows.length > shown[name] && h("button.more", { onclick }, `Show more ${name}`);
    return [rows.slice(0, shown[name]).map(draw), more];
  }

  function selectionView(cause) {
    const { fault } = address.query;
    const faults = (cause?.faults ?? []).filter((each) => !fault || faultKey(each) === fault);
    const gone = listing.isLoaded ? "No such fault is listed now." : "Loading…";
    return h(
      "section.selection.stack",
      { key: address.query.cause, tabindex: -1, "aria-label": "Selected cause" },
      faults.length ? card(faults, listing) : h("p.quiet", gone),
      h(
        "div.onward",
        fault && cause && h("a.button", { href: linkWith({ fault: null }) }, "The whole cause"),
        h("a.button", { href: linkWith({ cause: null, fault: null }) }, "Back to the list"),
      ),
      cause && h("div.members.panel", firstOf(cause.faults, "faults", faultItem)),
    );
  }

  function view() {
    if (grouped.rows !== listing.rows) grouped = { rows: listing.rows, causes: groupByCause(listing.rows) };
    const { causes } = grouped;
    const chosen = address.query.cause;
    return h(
      `div.list-page${chosen ? ".has-selection" : ""}`,
      h("h1.unseen", "Faults"),
      h("div.toolbar", searchBox("Search names and reasons"), tally(listing, "fault")),
      problem(watch.error),
      splitView(
        [firstOf(causes, "causes", causeItem), moreButton(listing), listing.isLoaded && !causes.length && nothing()],
        chosen && selectionView(causes.find(({ key }) => key === chosen)),
        causes.length > 0 && "Choose a cause to deal with its faults.",
      ),
    );
  }

  return { title: () => "Faults", watches: [watch], moved, view };
}

const causeItem = ({ key, faults }) =>
  h(
    "a.item",
    { key, href: linkWith({ cause: key, fault: null }), "aria-current": key === address.query.cause && "true" },
    h("span.name", brief(faults[0].reason)),
    badge(counted(faults.length, "fault"), "bad"),
    h("span.summary.quiet", `${faults[0].kind} · ${placeOf(faults[0])}`),
    when(faults.at(-1).at),
  );

function faultItem(fault) {
  const key = faultKey(fault);
  return h(
    "a.item",
    { key, href: linkWith({ fault: key }), "aria-current": key === address.query.fault && "true" },
    h("span.name", label(fault)),
    when(fault.at),
    h("span.summary.quiet", brief(fault.reason)),
  );
}

function card(faults, { rows, isLoaded, hasMore }) {
  const [first] = faults;
  const isOne = faults.length === 1;
  const halfDone = faults.filter((fault) => fault.half_done).length;
  // The server's advice for a fault is `redrive` only where running its event again is the usual way out.
  const runnable = faults.filter((fault) => fault.next.startsWith("cell redrive"));
  const verb = (word, some) => (isOne ? word : `${word} ${count(some.length)}`);
  return h(
    "article.card.bad",
    h("header", badge(first.kind, "bad"), isOne ? cellLink(first) : h("b", counted(faults.length, "fault"))),
    h("p.reason", first.reason),
    h(
      "p.facts",
      h("span", placeOf(first)),
      h("span", isOne ? "Listed " : "The first was ", when(first.at)),
      halfDone > 0 && h("span", isOne ? "An effect had happened" : `An effect had happened in ${count(halfDone)}`),
      !isOne && (hasMore || !isLoaded) && h("span", "There may be more, beyond those that have been read"),
    ),
    h("p", ADVICE[first.kind]),
    h(
      "div.buttons",
      runnable.length > 0 && control(verb("Redrive", runnable), () => redriveFaults(runnable, rows)),
      control(verb("Dismiss", faults), () => dismissFaults(faults, rows)),
    ),
    roleNote("operator", "Dealing with this"),
  );
}

const nothing = () =>
  address.query.search
    ? nothingMatches()
    : empty("There are no faults", "A fault is listed here until it is redriven or dismissed.");
