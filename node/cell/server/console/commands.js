// What an operator can do to a cell. Each command names what was on screen, so the server refuses it if that has
// moved on, and each notice is worded from the server's answer.
//
// `cell` is a cell's own view, and `wait` is one of its open operations.

import { linkTo } from "./address.js";
import { post } from "./api.js";
import { confirmCommand } from "./dialog.js";
import { DISMISS_MEANS, REDRIVE_MEANS } from "./fault-commands.js";
import { fieldBlock } from "./noun.js";
import { actOf, counted, label } from "./parts.js";
import { explain } from "./refusals.js";
import { h } from "./screen.js";
import { bodyWith, relocate } from "./typed.js";

const NO_EFFECT = "an operator found that the effect did not happen";
const MOVED_ON = "Nothing was done, because this has moved on since you opened it. Go back to see how it stands now.";

/** `describe(answer)` gives the notice. `body` is fields, or JSON text. `event` is the one that may then run on. */
async function send(cell, path, body, describe, event = cell.event) {
  const following = (notice, faults) =>
    follow(cell.head?.index, { events: event ? [event] : [], ...notice }, faults);
  try {
    const json = typeof body === "string" ? body : JSON.stringify(body);
    const answer = await post(`cells/${cell.cell}/${path}?states=false`, json);
    return following(describe(answer), answer.faults);
  } catch (error) {
    // An error that comes with a view is no refusal: the command was recorded, and this is what came of it.
    if (error.view && error.fault !== undefined) {
      return following(describe(error.view), [{ event: error.event, reason: error.fault }]);
    }
    if (error.view) return following({ tone: "bad", words: `It was too late for ${label(cell)}. ${explain(error)}` });
    // A redrive also conflicts if the new code differs from what has happened, and only the server can say how.
    if (error.code === "conflict" && path !== "redrive") error.message = MOVED_ON;
    throw relocate(error);
  }
}

/** Makes a notice report `faults`, and any fault that its `events` meet after the commit at `index`. */
const follow = (index, { events, ...notice }, faults) => ({
  ...notice,
  moved: events.map((event) => ({ event, index })),
  faults,
});

const done = (words) => ({ words });
const nothingDone = (words) => ({ words: `Nothing was done: ${words}`, tone: "ask", events: [] });

const jsonField = (words) =>
  h(
    "label",
    words,
    h("textarea", { name: "json", rows: 4, required: true, spellcheck: "false", autocapitalize: "off" }),
  );
const reasonField = () => h("label", "Reason (optional)", h("input", { name: "reason", autocomplete: "off" }));

const quoted = (wait) => h("div.quoted", h("code.act", actOf(wait)), fieldBlock(wait, "arguments", wait.operation));
const named = (cell, wait) => `${actOf(wait)} for ${label(cell)}`;
const sendOn = (cell, wait, verb, body, describe) =>
  send(cell, `operations/${wait.operation}/${verb}`, body, describe, wait.event);
const attemptOf = (wait) => ({ attempt: wait.attempt, if_unsettled: true });

export const recordOutcome = (cell, wait) =>
  confirmCommand({
    title: `Record that ${named(cell, wait)} happened?`,
    body: () => [
      quoted(wait),
      h("p", "The program goes on with this result. It cannot be changed afterwards."),
      jsonField("Its result as JSON, or null"),
    ],
    verb: "Record the outcome",
    send: ({ json }) =>
      sendOn(cell, wait, "outcome", bodyWith(attemptOf(wait), "value", json), () =>
        done(`Recorded that ${named(cell, wait)} happened.`),
      ),
  });

export const recordFailure = (cell, wait) =>
  confirmCommand({
    title: `Record that ${named(cell, wait)} did not happen?`,
    body: () => [
      quoted(wait),
      h("p", "The program is told that it failed, and may undo earlier steps. This cannot be changed afterwards."),
      reasonField(),
    ],
    verb: "Record the failure",
    tone: "danger",
    send: ({ reason }) =>
      sendOn(cell, wait, "fail", { ...attemptOf(wait), reason: reason.trim() || NO_EFFECT }, () =>
        done(`Recorded that ${named(cell, wait)} did not happen.`),
      ),
  });

export const retry = (cell, wait) =>
  confirmCommand({
    title: `Retry ${named(cell, wait)}? It may happen twice`,
    body: () => [
      quoted(wait),
      h("p", "Nobody knows whether the first attempt took effect. If it did, a retry does it a second time."),
      h("p", "Retry only if you know that it did not, or that doing it twice is harmless."),
    ],
    verb: "Retry anyway",
    tone: "danger",
    send: () => sendOn(cell, wait, "retry", attemptOf(wait), (answer) => afterRetry(answer, wait)),
  });

function afterRetry(cell, wait) {
  const status = cell.pending.find(({ operation }) => operation === wait.operation)?.status;
  const recorded = `The retry of ${named(cell, wait)} is recorded`;
  if (!status) return { words: `${recorded}, but its event has given it up, so it is not offered.`, tone: "ask" };
  if (status === "awaiting-approval") return done(`${recorded}, and waits for approval.`);
  if (cell.lifecycle === "paused") return done(`${recorded}, and waits until the cell is resumed.`);
  return done(`Offered ${named(cell, wait)} again.`);
}

export const approve = (cell, wait) =>
  confirmCommand({
    title: `Approve ${named(cell, wait)}?`,
    body: () => quoted(wait),
    verb: "Approve",
    send: () =>
      sendOn(cell, wait, "approve", {}, ({ changed }) =>
        changed ? done(`Approved ${named(cell, wait)}.`) : nothingDone(`${named(cell, wait)} was approved already.`),
      ),
  });

export const deny = (cell, wait) =>
  confirmCommand({
    title: `Deny ${named(cell, wait)}?`,
    body: () => [quoted(wait), h("p", "It is not carried out, and the program is told so."), reasonField()],
    verb: "Deny",
    tone: "danger",
    send: ({ reason }) =>
      sendOn(cell, wait, "deny", { reason: reason.trim() || null }, ({ changed }) =>
        changed ? done(`Denied ${named(cell, wait)}.`) : nothingDone(`${named(cell, wait)} was denied already.`),
      ),
  });

/** `event` is the record of the cell's current event. */
export const cancel = (cell, event) =>
  confirmCommand({
    title: `Cancel this event of ${label(cell)}?`,
    body: () => [
      h("div.quoted", h("code.act", "event"), fieldBlock(event, "value", event.id)),
      h("p", "The state stays as it was. An effect that has happened is undone only if the program undoes it."),
      cell.pending.some(({ act }) => act === "cell.child") && h("p", "The children that it waits for are cancelled too."),
    ],
    verb: "Cancel the event",
    tone: "danger",
    send: () =>
      send(cell, "cancel", { event: event.id, seen: cell.head.index }, (answer) => afterCancel(answer, event)),
  });

function afterCancel(cell, { id }) {
  if (!cell.cancelled.includes(id)) return nothingDone(`the event of ${label(cell)} has failed, and is being undone.`);
  if (!cell.cancelling) return done(`Cancelled the event of ${label(cell)}.`);
  return done(`The cancel is recorded. The event of ${label(cell)} ends once its effects are settled and undone.`);
}

export function pause(cell) {
  const choices = () => [h("option", "Now"), h("option", { value: "later" }, "When the current event has ended")];
  confirmCommand({
    title: `Pause ${label(cell)}?`,
    body: () => [
      h("p", "A paused cell refuses new events and starts no effect, until it is resumed."),
      h("p", "An effect that is under way goes on, and its result is kept. Queued events and messages wait."),
      cell.waiting_at && h("label", "When", h("select", { name: "when" }, choices())),
    ],
    verb: "Pause",
    send: ({ when }) =>
      send(cell, "pause", { after_current: when === "later", seen: cell.head.index }, afterPause, null),
  });
}

function afterPause(cell) {
  if (!cell.changed) return nothingDone(`${label(cell)} was ${cell.pausing ? "about to pause" : "paused"} already.`);
  return done(cell.pausing ? `${label(cell)} will pause when its current event has ended.` : `Paused ${label(cell)}.`);
}

function unpause(cell, dialog, words) {
  const describe = ({ changed }) => (changed ? done(words) : nothingDone(`${label(cell)} was not paused.`));
  confirmCommand({ ...dialog, send: () => send(cell, "resume", { seen: cell.head.index }, describe) });
}

export function resume(cell) {
  const body = () => [
    cell.reason && h("p.quoted", `The reason for the pause: ${cell.reason}`),
    h("p", "It takes events again. Its queued events run, and the effects that they ask for are carried out."),
  ];
  unpause(cell, { title: `Resume ${label(cell)}?`, body, verb: "Resume" }, `Resumed ${label(cell)}.`);
}

export function withdrawPause(cell) {
  const body = () => h("p", "It goes on to its next event when the current one has ended.");
  const dialog = { title: `Withdraw the pause of ${label(cell)}?`, body, verb: "Withdraw the pause" };
  unpause(cell, dialog, `Withdrew the pause of ${label(cell)}.`);
}

/** `faults()` draws what dismissing clears. */
export const dismiss = (cell, faults) =>
  confirmCommand({
    title: `Dismiss the faults of ${label(cell)}?`,
    body: () => [
      h("div.quoted.stack.bad", faults()),
      h("p", DISMISS_MEANS),
    ],
    verb: "Dismiss",
    send: () => send(cell, "dismiss", { seen: cell.head.index }, afterDismissal, null),
  });

function afterDismissal(cell) {
  if (cell.status === "stuck") {
    return { words: `${label(cell)} stays stuck until it is redriven or cancelled.`, tone: "ask" };
  }
  if (cell.fault !== null) return { words: `${label(cell)} stays under Faults until the cause is fixed.`, tone: "ask" };
  return cell.changed ? done(`Dismissed the faults of ${label(cell)}.`) : nothingDone(`${label(cell)} had no faults.`);
}

/** `faults()` draws what is to be run again. */
export const redrive = (cell, faults) =>
  confirmCommand({
    title: `Redrive the faults of ${label(cell)}?`,
    body: () => [h("div.quoted.stack.bad", faults()), h("p", REDRIVE_MEANS)],
    verb: "Redrive",
    send: () => send(cell, "redrive", { seen: cell.head.index }, afterRedrive, null),
  });

function afterRedrive(cell) {
  if (!cell.redriven.length) return nothingDone(`${label(cell)} had nothing to redrive.`);
  const words = `Redrove ${counted(cell.redriven.length, "event")} of ${label(cell)}.`;
  return { words, events: cell.redriven };
}

export const pauseSchedule = (schedule) =>
  switchSchedule(schedule, "Pause", "Nothing fires until it is resumed. What it has started goes on.");

export const resumeSchedule = (schedule) =>
  switchSchedule(schedule, "Resume", "It fires again from its next time on. The times that it missed are skipped.");

function switchSchedule(schedule, verb, meaning) {
  const subject = `the schedule ${schedule.name}`;
  const describe = ({ changed }) =>
    changed ? done(`${verb}d ${subject}.`) : nothingDone(`${subject} was ${verb.toLowerCase()}d already.`);
  confirmCommand({
    title: `${verb} ${subject}?`,
    body: () => h("p", meaning),
    verb,
    send: () => send(schedule, verb.toLowerCase(), {}, describe, null),
  });
}

/** `version` is a row of `programs`. A key runs once, so sending this again starts nothing twice. */
export const start = ({ program, code }) =>
  confirmCommand({
    title: `Start a workflow of ${program}`,
    body: () => [
      h("label", "Its key, such as an order's number", h("input", { name: "key", required: true, autocomplete: "off" })),
      jsonField(code === null ? "The function's argument, as JSON" : "Its event, as JSON"),
    ],
    verb: "Start",
    async send({ key, json }) {
      const path = `programs/${encodeURIComponent(program)}/start?states=false`;
      const answer = await post(path, bodyWith({ key: key.trim() }, "value", json)).catch((error) => {
        if (error.view) return error.view; // It was started, and faulted at once.
        throw relocate(error);
      });
      const { cell, name, event, fault, duplicate } = answer;
      const link = { href: linkTo(["cells", cell]), words: "Open it" };
      if (duplicate) return { ...nothingDone(`${name} was started already, with this value.`), link };
      const faults = fault === null ? [] : [{ event, reason: fault }];
      return follow(0, { words: `Started ${name}.`, events: [event], link }, faults);
    },
  });

// With `wait: 0` the answer comes at once, and the server's worker goes on with any effect.

export const run = (cell) =>
  confirmCommand({
    title: `Run ${label(cell)}?`,
    body: () => h("p", "Its queued events run until one has to wait."),
    verb: "Run",
    send: () => send(cell, "run", { wait: 0 }, ({ status }) => done(`${label(cell)} is ${status.replace("-", " ")}.`)),
  });

export function submit(cell) {
  // One nonce for one text, so that sending it again after a lost answer admits nothing twice.
  const nonces = new Map();
  const nonceFor = (json) => {
    if (!nonces.has(json)) nonces.set(json, crypto.getRandomValues(new BigUint64Array(2)).join("-"));
    return nonces.get(json);
  };
  confirmCommand({
    title: `Submit an event to ${label(cell)}`,
    body: () => jsonField("The event, as JSON"),
    verb: "Submit",
    send: ({ json }) => send(cell, "events", bodyWith({ nonce: nonceFor(json), wait: 0 }, "event", json), afterSubmit),
  });
}

function afterSubmit(cell) {
  const where = { queued: ", where it is queued", unread: ", which ended without reading it" }[cell.status] ?? "";
  const words = cell.duplicate
    ? `${label(cell)} had the event already.`
    : `Submitted the event to ${label(cell)}${where}.`;
  return { words, events: [cell.event] };
}
