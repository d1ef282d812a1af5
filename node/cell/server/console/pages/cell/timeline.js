// The timeline of a workflow, for someone who has not read its code: what it did, how long each step took, and what it
// waits for.

import { linkTo } from "../../address.js";
import { Refusal } from "../../api.js";
import { fieldLine } from "../../noun.js";
import {
  TONES,
  actOf,
  badge,
  brief,
  cellLink,
  count,
  dayOf,
  duration,
  isCellId,
  problem,
  statusOf,
  targetLink,
  timeOf,
  when,
} from "../../parts.js";
import { h, redraw } from "../../screen.js";
import { Watch } from "../../watch.js";
import { panel } from "./panels.js";
import { Reader } from "./reader.js";
import { Steps } from "./steps.js";

const FIRST_STEPS = 5;
const LAST_STEPS = 45;
const SENDERS_NAMED = 50;

const WAITS = {
  "unknown-outcome": "a person to say whether this happened",
  "awaiting-approval": "approval",
  "awaiting-executor": "a worker",
  retrying: "the next attempt",
};

const reason = (text) => h("span.reason", brief(text));
const valueOf = (record, name = "value") => record[name] !== null && fieldLine(record, name);

export class Timeline {
  isWorkflow = false;
  #steps = new Steps();
  #senders = new Map(); // The cells that sent it events, by id. One that cannot be read is null.
  #lastShown = LAST_STEPS;
  #cell;

  /** `cell()` gives the cell as it is now, or null. */
  constructor(cell, signal) {
    this.#cell = cell;
    this.watch = new Watch((signal) => this.#load(signal), signal);
  }

  /** A history only grows, so each commit is read once. */
  async #load(signal) {
    const cell = this.#cell();
    if (!cell?.program) return;
    const reader = new Reader(cell.cell, signal);
    const steps = this.#steps;
    while (steps.lastIndex === null || (this.isWorkflow && steps.lastIndex < cell.head.index)) {
      const commits = await reader.after(steps.lastIndex);
      signal.throwIfAborted();
      this.isWorkflow ||= commits[0].records[0].workflow === true;
      commits.forEach((commit) => steps.add(commit));
      redraw();
    }
    if (this.isWorkflow) await this.#nameSenders(signal);
  }

  async #nameSenders(signal) {
    const origins = new Set(this.#steps.all.map(({ record }) => record.origin).filter(isCellId));
    for (const id of [...origins].slice(0, SENDERS_NAMED).filter((id) => !this.#senders.has(id))) {
      const sender = await new Reader(id, signal).present().catch((error) => {
        if (!(error instanceof Refusal)) throw error;
        return null;
      });
      this.#senders.set(id, sender && { cell: id, name: sender.name });
    }
  }

  view() {
    if (!this.isWorkflow) return problem(this.watch.error);
    const cell = this.#cell();
    const { all, lastIndex } = this.#steps;
    const hidden = all.length - FIRST_STEPS - this.#lastShown;
    const onclick = () => {
      this.#lastShown *= 4;
      redraw();
    };
    const context = { cell, waits: new Map(cell.pending.map((wait) => [wait.operation, wait])) };
    const lines = (steps) => steps.map((step, place) => this.#line(step, steps[place - 1], context));
    const gap = h("li.gap", h("button.link", { onclick }, `Show more of the ${count(hidden)} steps in between`));
    const isRead = lastIndex >= cell.head.index;
    return panel(
      "timeline",
      [h("h2", "Timeline"), h("span.quiet", isRead && all.length ? summary(cell, all) : "Reading…")],
      h("ol", hidden > 0 ? [lines(all.slice(0, FIRST_STEPS)), gap, lines(all.slice(-this.#lastShown))] : lines(all)),
      problem(this.watch.error),
    );
  }

  #line(step, before, context) {
    const { record, index, at } = step;
    const { tone = "plain", title, detail, took } =
      record.kind === "operation" ? describeOperation(step, context) : this.#describe(step);
    return [
      (!before || dayOf(before.at) !== dayOf(at)) && h("li.date", dayOf(at)),
      h(
        `li.step.${tone}`,
        { key: `${index} ${record.id}` },
        h("a.clock", { href: linkTo(["cells", context.cell.cell, index]), title: `Commit ${index}` }, timeOf(at)),
        h("div.what", h("p", title), [detail].flat().map((line) => line && h("p.detail-line", line))),
        h("span.took", took),
      ),
    ];
  }

  #sender(origin) {
    return isCellId(origin) && cellLink(this.#senders.get(origin) ?? { cell: origin });
  }

  #describe({ record, isStart }) {
    switch (record.kind) {
      case "event": {
        const sender = this.#sender(record.origin);
        const title = isStart ? ["Started", sender && [" by ", sender]] : ["An event came", sender && [" from ", sender]];
        return { tone: "event", title, detail: valueOf(record) };
      }
      case "send": {
        const title = [record.starts ? "Spawned " : "Sent a message to ", targetLink(record.target)];
        return { tone: "event", title: [title, record.due > 0 && [", due ", when(record.due)]], detail: valueOf(record) };
      }
      case "failure":
        return { tone: "bad", title: "A message was not delivered", detail: reason(record.reason) };
      case "progress":
        return { title: "Reported its progress", detail: valueOf(record) };
      case "emit":
        return { title: "Emitted", detail: valueOf(record) };
      case "result":
        return { tone: "good", title: "Finished" };
      case "fault":
      case "migration_fault": {
        const title = record.line ? `Stopped at line ${record.line}` : "Stopped";
        return { tone: "bad", title, detail: reason(record.reason) };
      }
      case "undone": {
        const { failures } = record;
        return { tone: failures ? "bad" : "held", title: "Undid its earlier steps", detail: failures && reason(failures) };
      }
      case "lifecycle":
        return { tone: "held", title: record.lifecycle === "paused" ? "Paused" : "Resumed", detail: record.reason };
      case "cancel_request":
        return { tone: "held", title: "Was asked to cancel" };
      case "cancel":
        return { tone: "held", title: "Cancelled" };
      default:
        return { tone: "held", title: "Was redriven" };
    }
  }
}

function summary(cell, steps) {
  const [{ at: startedAt }] = steps;
  if (!cell.ending) return ["Started ", when(startedAt)];
  const ending = steps.findLast(({ record }) => ["result", "fault", "cancel"].includes(record.kind)) ?? steps.at(-1);
  return `${cell.ending[0].toUpperCase()}${cell.ending.slice(1)} after ${duration(ending.at - startedAt)}`;
}

function titleOf(operation) {
  const { act, target } = operation;
  if (act === "sleep") return "Sleep";
  if (act === "cell.receive") return "Wait for an event";
  if (target === null) return h("code.act", actOf(operation));
  return [{ "cell.child": "Child ", call: "Call " }[act] ?? `${act} to `, targetLink(target)];
}

function describeOperation({ record, at, end, attempts, approver }, { cell, waits }) {
  const wait = end ? null : waits.get(record.id);
  const notes = [approver && `Approved by ${approver}`, attempts > 1 && `${count(attempts)} attempts`];
  const detail = [record.act !== "sleep" && valueOf(record, "arguments"), notes.filter(Boolean).join(" · ")];
  const title = (word, tone) => [titleOf(record), " ", badge(word, tone)];
  if (end) {
    const answer = end.record && ("reason" in end.record ? reason(end.record.reason) : valueOf(end.record));
    detail.push(answer && h("span", "→ ", answer));
    return { tone: end.tone, title: title(end.words, end.tone), detail, took: duration(end.at - at) };
  }
  // An open operation that the cell does not list is a child whose turn has not come, or was left by a fault.
  if (!wait) return { title: title(cell.ending || cell.status === "stuck" ? "not finished" : "queued"), detail };
  const deadline = wait.deadline !== null && [record.act === "sleep" ? "Wakes " : "Times out ", when(wait.deadline)];
  const waitsFor = WAITS[wait.status] && record.target === null && `Waits for ${WAITS[wait.status]}. `;
  detail.push((waitsFor || deadline) && h("span", waitsFor, deadline));
  const took = `${duration(Math.max(0, Date.now() - at))} so far`;
  return { tone: TONES[wait.status], title: title(statusOf(wait)), detail, took };
}
