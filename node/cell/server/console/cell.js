// One cell: what it waits for, its history, and its state and source at any commit.

import { faultCard, operationCard, pausedCard } from "./cards.js";
import { cancel, handler, submit } from "./commands.js";
import { graph } from "./graph.js";
import { panel, recordView, scroller, sourcePanel, statePanel } from "./panels.js";
import { badge, control, count, label, notify, problem } from "./parts.js";
import { Reader, STRETCH } from "./reader.js";
import { h, pointerIsOn, redraw } from "./screen.js";
import { Watch } from "./watch.js";

const CARDS_SHOWN = 4;
const URGENCY = ["awaiting-approval", "unknown-outcome"];

export function cellPage(signal, reference, index) {
  const reader = new Reader(reference, signal);
  const watch = new Watch(load, signal);
  const unfolded = new Map();
  let at = /^\d+$/.test(index) ? Number(index) : null; // null follows the newest commit
  let base = null; // the commit to compare with; null is the one before
  let cardsShown = CARDS_SHOWN;
  let commits = [];
  let now, moment, drawn, record;

  async function load() {
    const asked = at;
    const view = await reader.inspect(null, asked === null);
    const head = view.head.index;
    const index = Math.min(asked ?? head, head);
    const find = () => commits.find((commit) => commit.index === index);
    if (asked === null || !find()) commits = await reader.stretch(Math.min(head, index + STRETCH / 2));
    const before = moment;
    const then = asked === null ? view : await reader.inspect(index);
    moment = await reader.moment(find(), then, Math.min(base ?? Math.max(0, index - 1), head));
    now = view;
    redraw();
    if (before?.mark?.line !== moment.mark?.line) reveal(".line.marked");
    if (before?.view.head.index !== index && !pointerIsOn(".graph")) reveal(".record.current");
  }

  function travel(index, chosen = null) {
    at = index === null ? null : Math.max(0, Math.min(index, now.head.index));
    record = chosen;
    history.replaceState(null, "", `#/cells/${now.cell}${at === null ? "" : `/${at}`}`);
    watch.now();
    redraw();
  }

  async function openRecord(particle) {
    if (particle === null) return travel(at);
    await reader.record(particle).then(
      (found) => travel(found.index, found),
      (error) => notify("bad", error.message),
    );
  }

  function compareWith({ target }) {
    base = target.value && target.validity.valid ? target.valueAsNumber : null;
    watch.now();
  }

  function timeline() {
    const head = now.head.index;
    const index = Math.min(at ?? head, head);
    const oninput = ({ target }) => travel(target.valueAsNumber === head ? null : target.valueAsNumber);
    const stepper = (words, glyph, to) =>
      h("button", { "aria-label": words, title: words, onclick: () => travel(to) }, glyph);
    return h(
      "div.timeline",
      stepper("Previous commit", "‹", index - 1),
      stepper("Next commit", "›", index + 1),
      h("input", { type: "range", min: 0, max: head, value: index, "aria-label": "Commit", oninput }),
      h("output", h("b", count(index)), ` of ${count(head)}`),
      h("button", { "aria-pressed": String(at === null), onclick: () => travel(null) }, "Latest"),
    );
  }

  function historyPanel() {
    if (!drawn || at !== null || !pointerIsOn(".graph")) drawn = commits; // new rows would push the others down
    const pager = (words, to) =>
      h("button.link", { disabled: to < 0 || to > now.head.index, onclick: () => travel(to) }, words);
    const choose = (index, chosen) => {
      commits = drawn;
      travel(index, chosen);
    };
    const unseen = commits.at(-1).index - drawn.at(-1).index;
    const held = unseen > 0 && h("span.badge.busy", `${count(unseen)} new, held while you point`);
    return panel(
      "history",
      [h("h2", "History ", held), pager("Newer", drawn.at(-1).index + 1), pager("Older", drawn[0].index - 1)],
      scroller(graph(drawn, { at: at ?? moment.view.head.index, chosen: record?.id, unfolded, choose })),
      record && recordView(record, openRecord),
    );
  }

  function cards() {
    const waits = now.pending.toSorted((a, b) => URGENCY.indexOf(b.status) - URGENCY.indexOf(a.status));
    const onclick = () => {
      cardsShown *= 2;
      redraw();
    };
    return [
      waits.slice(0, cardsShown).map((wait) => operationCard({ cell: now.cell, name: now.name, ...wait })),
      waits.length > cardsShown && h("button.more", { onclick }, `Show more of ${count(waits.length)} operations`),
      (now.fault !== null || now.half_done.length > 0) && faultCard(now),
      now.reason && now.lifecycle === "paused" ? pausedCard(now) : null,
    ];
  }

  return {
    title: () => (now ? label(now) : "Cell"),
    watches: [watch],
    tick: () => now?.pending.some(({ status }) => status === "running") && watch.soon(),
    heard: ({ cell }) => (!now || cell === now.cell) && watch.soon(),
    view: () =>
      now
        ? [
            heading(now, watch.error),
            timeline(),
            h(
              "div.columns",
              h("div.steady.stack", cards(), sourcePanel(moment), statePanel(moment, compareWith)),
              historyPanel(),
            ),
          ]
        : (problem(watch.error) ?? h("p.quiet", "Loading…")),
  };
}

// Every button is always there, so that a change of status cannot put another under the pointer.
function heading(cell, error) {
  const active = cell.lifecycle === "active";
  const button = (words, enabled, onclick, role) => control("button", words, { disabled: !enabled, onclick }, role);
  const grants = Object.entries(cell.grants).map(([act, mode]) => (mode === "ask" ? `${act} (asks)` : act));
  const facts = [
    h("span", "Cell ", h("code.particle", { title: cell.cell }, cell.cell)),
    h("span", `${count(cell.queued)} queued`),
    h("span", { title: grants.join(", ") }, grants.length ? `May use ${grants.join(", ")}` : "No grants"),
  ];
  return h(
    "div.heading",
    h(
      "div.about",
      h("header", h("h1", label(cell)), badge(cell.status), !active && badge(cell.lifecycle)),
      problem(error) ?? h("p.facts", facts),
    ),
    h(
      "div.buttons",
      button("Submit event…", active, () => submit(cell), "submitter"),
      button("Run", active && cell.status === "ready", handler(cell, "run"), "submitter"),
      button("Pause", active, handler(cell, "pause")),
      button("Resume", cell.lifecycle === "paused", handler(cell, "resume")),
      button("Cancel…", cell.waiting_at, () => cancel(cell)),
    ),
  );
}

/** Scrolls an element into the middle of its panel, if it is out of sight. The page itself stays still. */
function reveal(selector) {
  const element = document.querySelector(selector);
  if (!element) return;
  const frame = element.closest(".scroller");
  const offset = element.getBoundingClientRect().top - frame.getBoundingClientRect().top;
  if (offset < 0 || offset > frame.clientHeight - 2 * element.offsetHeight)
    frame.scrollTop += offset - frame.clientHeight / 2;
}
