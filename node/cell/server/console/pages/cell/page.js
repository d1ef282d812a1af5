// One cell: what it waits for, its history, and its state and source at any commit.
//
// The address is #/cells/CELL, which follows the latest commit, or #/cells/CELL/INDEX.

import { address, amend, linkTo } from "../../address.js";
import { cardView, cardsOf, readCell } from "../../cards.js";
import * as commands from "../../commands.js";
import { announce } from "../../notices.js";
import {
  badge,
  control,
  count,
  dated,
  grantsOf,
  label,
  loading,
  particle,
  problem,
  programLink,
  roleNote,
  standing,
} from "../../parts.js";
import { explain } from "../../refusals.js";
import { h, redraw } from "../../screen.js";
import { Watch } from "../../watch.js";
import { FieldSearch } from "./field.js";
import { graph } from "./graph.js";
import { panel, recordView, scroller, sourcePanel, statePanel } from "./panels.js";
import { Reader, STRETCH, readIndex } from "./reader.js";
import { Timeline } from "./timeline.js";

const FIRST_CARDS = 4;

/** The commit that the address names, as it was typed, or null for the latest. */
const askedCommit = () => address.path[2] || null;

export function cellPage(signal) {
  let reference = address.path[1]; // Once the cell is found this is its id, since a name can pass to another.
  const watch = new Watch(load, signal);
  const fieldSearch = new FieldSearch(() => new Reader(reference, signal));
  const timeline = new Timeline(() => now, signal);
  const unfolded = new Map();
  let cardsShown = FIRST_CARDS;
  let now = null; // The cell as it is, which the buttons act on.
  let event = null; // The record of the event that it is running.
  let commits = []; // The stretch of history that is drawn.
  let moment = null; // The commit that is chosen, with its state and source.
  let missing = null; // The error, if the address names a commit that the cell lacks.
  let record = null; // The record whose fields are shown.

  async function load(signal) {
    const reader = new Reader(reference, signal);
    try {
      await loadPresent(reader, signal);
    } catch (error) {
      if (error.code === "not-found") now = moment = null; // Nothing of a purged cell may stay on show.
      throw error;
    }
    if (timeline.isWorkflow) timeline.watch.soon();
    else timeline.watch.now();
    fieldSearch.follow();
    await loadMoment(reader);
  }

  async function loadPresent(reader, signal) {
    const view = await readCell(reference, signal);
    if (view.event !== event?.id) event = view.event && (await reader.currentEvent(view));
    now = view;
    reference = view.cell;
    redraw();
  }

  async function loadMoment(reader) {
    const head = now.head.index;
    let index;
    try {
      index = askedCommit() === null ? head : readIndex(askedCommit(), head);
      missing = null;
    } catch (error) {
      missing = error;
      return;
    }
    const find = () => commits.find((commit) => commit.index === index);
    if (!find()) commits = await reader.stretch(Math.min(head, index + STRETCH / 2));
    const before = moment;
    const { since } = address.query;
    if (before?.commit.index === index && before.since === since && !before.comparisonError) return;
    moment = await reader.moment(find(), since, head);
    redraw();
    if (before?.mark?.line !== moment.mark?.line) reveal(".line.marked");
    reveal(".record.current");
  }

  function travel(index, chosen = null) {
    record = chosen;
    amend({}, ["cells", address.path[1], ...(index === null ? [] : [index])]);
  }

  async function openRecord(id) {
    if (id === null) return travel(askedCommit());
    await new Reader(reference, signal).record(id).then(
      (found) => travel(found.index, found),
      (error) => signal.aborted || announce({ tone: "bad", words: explain(error) }),
    );
  }

  function historyPanel() {
    const pager = (words, to) =>
      h("button.link", { disabled: to < 0 || to > now.head.index, onclick: () => travel(to) }, words);
    return panel(
      "history",
      [h("h2", "History"), pager("Newer", commits.at(-1).index + 1), pager("Older", commits[0].index - 1)],
      scroller(graph(commits, { at: moment.commit.index, chosen: record?.id, unfolded, choose: travel })),
      record && recordView(record, openRecord),
    );
  }

  function cards() {
    const all = cardsOf(now);
    // However many operations there are, the cards of a fault and of a pause are shown.
    const shown = all.filter((card, place) => place < cardsShown || !card.act);
    const onclick = () => {
      cardsShown *= 2;
      redraw();
    };
    return [
      shown.map((card) => cardView(card)),
      shown.length < all.length &&
        h("button.more", { onclick }, `Show more of ${count(now.pending.length)} operations`),
    ];
  }

  function view() {
    if (!now) return loading(watch);
    const shown = !missing && moment;
    return [
      heading(now, event),
      problem(watch.error),
      commitChooser(now.head.index, shown && shown.commit, travel),
      problem(missing),
      h(
        "div.columns",
        h("div.stack", cards(), timeline.view(), shown && [sourcePanel(moment), statePanel(moment), fieldSearch.view()]),
        shown && historyPanel(),
      ),
    ];
  }

  return {
    title: () => (now ? label(now) : "Cell"),
    watches: [watch, timeline.watch],
    heard: ({ cell }) => (!now || cell === now.cell ? [watch] : []),
    moved: () => watch.now(),
    view,
  };
}

function heading(cell, event) {
  const badges = [standing(cell), cell.cancelling && badge("cancelling")];
  const facts = [
    cell.program !== null && h("span", programLink(cell.program), `, version ${cell.version}`),
    h("span", "Cell ", particle(cell.cell)),
    h("span", `${count(cell.queued)} queued`),
    h("span", grantsOf(cell)),
  ];
  return h(
    "div.heading",
    { tabindex: -1 },
    h(
      "div.about",
      h("header", h("h1", label(cell)), badges),
      h("p.facts", facts),
      roleNote("submitter", "Submitting or running"),
      roleNote("operator", "Pausing or cancelling"),
    ),
    h("div.buttons", buttons(cell, event)),
  );
}

function buttons(cell, event) {
  // A schedule takes no events, and is paused from its own card.
  if (cell.file === "<schedule>") {
    return h("a.button", { href: linkTo(["timers"], { schedule: cell.cell }) }, "Show the schedule");
  }
  const isActive = cell.lifecycle === "active";
  return [
    control("Submit event", () => commands.submit(cell), { role: "submitter", enabled: isActive }),
    control("Run", () => commands.run(cell), { role: "submitter", enabled: isActive && cell.status === "ready" }),
    control("Pause", () => commands.pause(cell), { enabled: isActive }),
    control("Cancel", () => commands.cancel(cell, event), { enabled: Boolean(event) }),
  ];
}

/** `commit` is the one on show, if there is one. `travel` takes an index, or null for the latest. */
function commitChooser(head, commit, travel) {
  const asked = askedCommit();
  const index = Number(asked ?? head) <= head ? Number(asked ?? head) : head;
  const stepper = (words, glyph, to) =>
    h("button", { "aria-label": words, title: words, onclick: () => travel(Math.max(0, Math.min(to, head))) }, glyph);
  const oninput = ({ target }) => travel(target.valueAsNumber === head ? null : target.valueAsNumber);
  const onsubmit = (event) => {
    event.preventDefault();
    travel(encodeURIComponent(event.target.elements.commit.value.replace(/[\s,]/g, "")) || null);
  };
  const box = h("input", {
    name: "commit",
    inputmode: "numeric",
    value: asked ?? "",
    placeholder: head,
    autocomplete: "off",
  });
  return h(
    "div.chooser",
    stepper("Previous commit", "‹", index - 1),
    stepper("Next commit", "›", index + 1),
    h("input", { type: "range", min: 0, max: head, value: index, "aria-label": "Position in history", oninput }),
    h("form", { onsubmit }, h("label", "Commit", box), h("span.quiet", `of ${count(head)}`)),
    h("span.date.quiet", commit && dated(commit.at)),
    h(
      "button",
      { "aria-pressed": String(asked === null), onclick: () => travel(asked === null ? head : null) },
      "Latest",
    ),
  );
}

/** Scrolls an element into the middle of its panel, if it is out of sight. The page itself stays still. */
function reveal(selector) {
  const element = document.querySelector(selector);
  if (!element) return;
  const frame = element.closest(".scroller");
  const offset = element.getBoundingClientRect().top - frame.getBoundingClientRect().top;
  if (offset < 0 || offset > frame.clientHeight - element.offsetHeight) {
    frame.scrollTop += offset - frame.clientHeight / 2;
  }
}
