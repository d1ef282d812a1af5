// A stretch of history, drawn newest first.
//
// The commits are the squares of the spine, each joined to its parent. Their records are dots, in threads:
// an event's thread runs to its result, and each operation or message branches from it into a thread of its own.
// A thread takes the leftmost lane that is free for its whole length. A dashed end leads out of the stretch.

import { fieldLine as value } from "../../noun.js";
import { count, dayOf, timeOf } from "../../parts.js";
import { h, svg } from "../../screen.js";

const ROW = 28; // This is the height of `.record` in cell.css.
const LANE = 16;
const FEW_LANES = 3;
const LANES = 7; // Further threads share the last one.
const RECORDS_SHOWN = 12;
const BRANCHES = ["operation", "send"];
const ENDINGS = ["result", "fault", "cancel", "outcome", "failure", "denial", "reception"];

// For each kind of record, its tone and a line about it.
const KINDS = {
  birth: ["good", (r) => r.file],
  event: ["event", (r) => value(r, "value")],
  reservation: ["plain", (r) => `${count(r.steps)} steps`],
  emit: ["event", (r) => value(r, "value")],
  checkpoint: ["plain", (r) => `waits at line ${r.line}`],
  round: ["plain", (r) => r.line && `waits at line ${r.line}`],
  occurrence: ["event", (r) => r.target ?? "skipped"],
  operation: ["busy", (r) => [h("code.act", r.act), " ", value(r, "arguments")]],
  approval: ["good", (r) => `by ${r.by}`],
  attempt: ["ask", (r) => `number ${r.number}, by ${r.taker}`],
  doubt: ["bad", (r) => r.reason],
  deferral: ["busy", (r) => r.reason],
  lookup: ["ask", (r) => `number ${r.number}, by ${r.taker}`],
  retry: ["ask", (r) => (r.automatic ? "automatic" : "asked for")],
  outcome: ["good", (r) => value(r, "value")],
  failure: ["bad", (r) => r.reason],
  denial: ["bad", (r) => `${r.act} is not granted`],
  send: ["busy", (r) => [`to ${r.target} `, value(r, "value")]],
  delivery: ["good", () => ""],
  result: ["good", (r) => (r.reply === null ? `${count(r.steps)} steps` : ["reply ", value(r, "reply")])],
  fault: ["bad", (r) => r.reason],
  progress: ["event", (r) => value(r, "value")],
  undone: ["held", (r) => r.failures ?? `${count(r.blocks)} undo blocks`],
  migration_fault: ["bad", (r) => r.reason],
  cancel_request: ["held", () => ""],
  cancel: ["held", () => ""],
  lifecycle: ["held", (r) => [r.lifecycle, r.reason && `: ${r.reason}`]],
  grant: ["held", (r) => `${r.act}: ${r.mode ?? "revoked"}`],
  upgrade: ["held", (r) => r.file],
};
const kindOf = (record) => KINDS[record.kind] ?? ["plain", () => ""];

const startsThread = (record) => record.kind === "event" || BRANCHES.includes(record.kind);
const threadOf = (record) => (startsThread(record) ? record.id : (record.operation ?? record.message ?? record.event));
const x = (lane) => 12 + lane * LANE;
const y = (row) => (row + 0.5) * ROW;

/** Rows, newest first, under a row for each day. A long commit shows its two ends, and a row for the rest. */
function rowsOf(commits, unfolded) {
  return commits.toReversed().flatMap((commit, place, all) => {
    const rows = commit.records.toReversed().map((record) => ({ commit, record }));
    const shown = unfolded.get(commit.index) ?? RECORDS_SHOWN;
    const hidden = rows.length - shown;
    if (hidden > 1) rows.splice(shown / 2, hidden, { commit, hidden, shown });
    rows[0].first = true;
    const day = dayOf(commit.at);
    return place > 0 && dayOf(all[place - 1].at) === day ? rows : [{ commit, day }, ...rows];
  });
}

/** Each thread's lane, and the rows of its `top` and `bottom`, which lie outside the picture if it goes on. */
function threadsOf(rows) {
  const threads = new Map();
  const reach = (id, row) => threads.get(id) ?? threads.set(id, { top: -1, newest: row, bottom: rows.length }).get(id);
  const kinds = new Map(rows.map(({ record }) => [record?.id, record?.kind]));
  for (const [row, { record }] of rows.entries()) {
    if (!record || !threadOf(record)) continue;
    // A delivery ends a message. A child or a call is still open after it, and a schedule's has no thread to join.
    const delivered = record.kind === "delivery" && kinds.get(record.message);
    if (record.kind === "delivery" && !BRANCHES.includes(delivered)) continue;
    const thread = reach(threadOf(record), row);
    if ((ENDINGS.includes(record.kind) || delivered === "send") && thread.newest === row) thread.top = row;
    if (record.kind === "reception") reach(record.event, row).top = row;
    if (startsThread(record)) thread.bottom = row;
    if (BRANCHES.includes(record.kind)) thread.parent = reach(record.event, row);
  }
  for (const { record } of rows) {
    const thread = record?.kind === "operation" && threads.get(record.id);
    if (thread && thread.top < 0) thread.top = thread.parent.top < 0 ? -1 : thread.newest; // It closed with its event.
  }
  const busyUpTo = [];
  for (const thread of [...threads.values()].sort((a, b) => b.bottom - a.bottom || !!a.parent - !!b.parent)) {
    const free = busyUpTo.findIndex((top) => top > thread.bottom);
    const lane = free < 0 ? busyUpTo.length : free;
    busyUpTo[lane] = thread.top;
    thread.lane = Math.min(lane + 1, LANES);
  }
  return threads;
}

function threadLines({ lane, top, newest, bottom, parent }) {
  const tone = parent ? "busy" : "event";
  const bend = y(bottom + 0.6);
  const fork = parent ? `C${x(lane)} ${bend} ${x(parent.lane)} ${bend} ${x(parent.lane)} ${y(bottom + 1)}` : "";
  return [
    svg(`path.thread.${tone}`, { d: `M${x(lane)} ${y(newest)}V${y(bottom)}${fork}` }),
    top < newest && svg(`path.thread.open.${tone}`, { d: `M${x(lane)} ${y(newest)}V${y(top)}` }),
  ];
}

function picture(rows, at) {
  const threads = threadsOf(rows);
  const lanes = Math.max(0, ...[...threads.values()].map(({ lane }) => lane));
  const oldest = rows.at(-1).commit.index === 0 ? rows.findLastIndex(({ first }) => first) : rows.length;
  const marks = rows.map(({ commit, record, first }, row) => {
    const lane = record && threads.get(threadOf(record))?.lane; // A record about the whole cell has no thread.
    const square = { x: x(0) - 4.5, y: y(row) - 4.5, width: 9, height: 9, rx: 2 };
    return [
      first && svg(`rect.commit${commit.index === at ? ".chosen" : ""}`, square),
      lane && svg(`circle.dot.${kindOf(record)[0]}`, { cx: x(lane), cy: y(row), r: 5 }),
    ];
  });
  return svg(
    "svg",
    { width: x(lanes + 1), height: rows.length * ROW, "aria-hidden": "true" },
    svg("path.spine", { d: `M${x(0)} ${y(0)}V${y(oldest)}` }),
    [...threads.values()].map(threadLines),
    marks,
  );
}

/** `unfolded` maps a commit's index to how many of its records to show. `choose` takes an index and a record. */
export function graph(commits, { at, chosen, unfolded, choose }) {
  const rows = rowsOf(commits, unfolded);
  const line = ({ commit, record, first, hidden, shown, day }) => {
    if (day) return h("div.day", { key: day }, day);
    const onclick = () => {
      if (hidden) unfolded.set(commit.index, shown * 4);
      choose(commit.index, record);
    };
    const [tone, describe] = record ? kindOf(record) : ["plain", () => `${count(hidden)} more records`];
    return h(
      `button.record${first ? ".first" : ""}${commit.index === at ? ".current" : ""}`,
      {
        key: `${commit.index} ${record?.id}`,
        onclick,
        tabindex: commit.index === at ? 0 : -1, // The arrow keys reach the others.
        "aria-pressed": String(Boolean(record) && record.id === chosen),
      },
      h("span.index", first && count(commit.index)),
      h(`span.kind.${tone}`, record?.kind.replace("_", " ") ?? "…"),
      h("span.summary", describe(record)),
      first && h("time", { title: new Date(commit.at).toString() }, timeOf(commit.at)),
    );
  };
  const drawing = picture(rows, at);
  const wide = drawing.getAttribute("width") > x(FEW_LANES + 1);
  return h(`div.graph${wide ? ".wide" : ""}`, { onkeydown: moveFocus }, rows.map(line), drawing);
}

function moveFocus(event) {
  const records = [...event.currentTarget.querySelectorAll(".record")];
  const neighbour = records[records.indexOf(event.target) + { ArrowUp: -1, ArrowDown: 1 }[event.key]];
  if (!neighbour) return;
  event.preventDefault();
  neighbour.focus();
}
