// One card for each thing that a cell waits for or has gone wrong in it, with the buttons that deal with it.

import { get } from "./api.js";
import * as commands from "./commands.js";
import { announce } from "./notices.js";
import { fieldBlock } from "./noun.js";
import { TONES, actOf, badge, cellLink, control, count, particle, roleNote, short, statusOf, when } from "./parts.js";
import { explain } from "./refusals.js";
import { h, redraw } from "./screen.js";

const URGENCY = ["awaiting-approval", "unknown-outcome"];

let fetched = null; // The last operation whose arguments were left out of an answer, and then asked for.

/** An operation gets a new key when its status or its attempt changes, since it then asks a different question. */
export const operationKey = (wait) => `${wait.status}.${short(wait.operation)}.${short(wait.attempt ?? "")}`;

/** A cell as it is now, with all that its cards show. `reference` is its id or name, quoted as in an address. */
export async function readCell(reference, signal) {
  const view = await get(`cells/${reference}`, { states: false }, signal);
  const { faults } = view.fault_count ? await get(`cells/${view.cell}/faults`, {}, signal) : { faults: [] };
  return { ...view, faults };
}

/** The cards of what `readCell` gave, the most urgent first. Each has a `key`, `body()` and `buttons()`. */
export function cardsOf(cell) {
  const waits = cell.pending.toSorted((a, b) => URGENCY.indexOf(b.status) - URGENCY.indexOf(a.status));
  return [
    ...waits.map((wait) => operationCard(cell, wait)),
    (cell.fault !== null || cell.faults.length > 0 || cell.status === "stuck") && faultCard(cell),
    (cell.lifecycle === "paused" || cell.pausing) && pauseCard(cell),
  ].filter(Boolean);
}

export function cardView({ key, cell, status, act, body, buttons }, hasEnded = false) {
  const controls = hasEnded ? [] : buttons();
  return h(
    `article.card.${hasEnded ? "plain" : (TONES[status] ?? "plain")}`,
    { key },
    h("header", badge(hasEnded ? "no longer waiting" : status), cellLink(cell), act && h("code.act", act)),
    body(),
    controls.length > 0 && [h("div.buttons", controls), roleNote("operator", "Dealing with this")],
  );
}

function operationCard(cell, listed) {
  const wait = () => (fetched?.id === listed.operation ? { ...listed, arguments: fetched.arguments } : listed);
  const button = (words, command, tone) => control(words, () => command(cell, wait()), { tone });
  const buttons = {
    "unknown-outcome": () => [
      button("It happened", commands.recordOutcome),
      button("It did not happen", commands.recordFailure),
      button("Retry", commands.retry),
    ],
    "awaiting-approval": () => [button("Approve", commands.approve, "primary"), button("Deny", commands.deny)],
  };
  return {
    key: operationKey(listed),
    cell,
    status: statusOf(listed),
    act: actOf(listed),
    body: () => operationBody(cell, wait()),
    buttons: buttons[listed.status] ?? (() => []),
  };
}

const operationBody = (cell, wait) => [
  fieldBlock(wait, "arguments", wait.operation),
  !("arguments" in wait) && h("div", h("button", { onclick: () => fetchArguments(cell, wait) }, "Load the arguments")),
  wait.doubt && h("p.reason", wait.doubt),
  wait.status === "awaiting-executor" && cell.unserved && h("p.reason", cell.unserved),
  wait.retry_reason && h("p.reason", wait.retry_reason),
  h(
    "p.facts",
    h("span", wait.taker ? "Taken " : "Opened ", when(wait.at), wait.taker && ` by ${wait.taker}`),
    wait.deadline !== null && h("span", wait.act === "sleep" ? "Wakes " : "Times out ", when(wait.deadline)),
    wait.retry_at && h("span", wait.status === "retrying" ? "Next attempt " : "Next lookup ", when(wait.retry_at)),
    h("span", "Operation ", particle(wait.operation)),
    cell.lifecycle === "paused" && h("span", "The cell is paused"),
  ),
];

async function fetchArguments(cell, wait) {
  try {
    fetched = await get(`cells/${cell.cell}/records/${wait.operation}`);
    redraw();
  } catch (error) {
    announce({ tone: "bad", words: explain(error) });
  }
}

function faultCard(cell) {
  const hasFaults = cell.fault !== null || cell.faults.length > 0;
  return {
    key: "faulted",
    cell,
    status: "faulted",
    body: () => faultList(cell),
    buttons: () => [
      (cell.faults.length > 0 || cell.status === "stuck") &&
        control("Redrive", () => commands.redrive(cell, () => faultList(cell))),
      hasFaults && control("Dismiss", () => commands.dismiss(cell, () => faultList(cell))),
    ],
  };
}

/** A last event that was merely refused is not among the listed faults, but it too marks its cell as faulted. */
function faultList({ cell, status, fault, faults, fault_count }) {
  const isListed = faults.some(({ reason }) => fault?.startsWith(reason));
  const entry = ({ kind, reason, index, half_done }) =>
    h(
      "div",
      h("p.reason", reason),
      h(
        "p.facts",
        h("span", kind),
        h("a", { href: `#/cells/${cell}/${index}` }, `At commit ${count(index)}`),
        half_done && h("span", "An effect had happened, and was not undone"),
      ),
    );
  return [
    fault !== null && !isListed && h("p.reason", fault),
    faults.toSorted((a, b) => b.index - a.index).map(entry),
    fault_count > faults.length && h("p.quiet", `And ${count(fault_count - faults.length)} more.`),
    status === "stuck" && h("p", "The workflow is stuck until it is redriven or cancelled."),
  ];
}

function pauseCard(cell) {
  const meaning = cell.pausing
    ? "It will pause when its current event has ended."
    : "It refuses new events and starts no effect until it is resumed.";
  return {
    key: cell.pausing ? "pausing" : "paused",
    cell,
    status: cell.pausing ? "pausing" : "paused",
    body: () => [
      cell.reason && h("p.reason", cell.reason),
      h("p", meaning),
      h("p.facts", `${count(cell.queued)} queued`),
    ],
    buttons: () => [
      cell.pausing
        ? control("Withdraw the pause", () => commands.withdrawPause(cell))
        : control("Resume", () => commands.resume(cell)),
    ],
  };
}
