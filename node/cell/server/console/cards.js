// One card for each thing that may need a person, with the controls that deal with it.

import { handler, retry } from "./commands.js";
import { bodyWith, nounBlock } from "./noun.js";
import { TONES, badge, cellLink, control, count, short, when } from "./parts.js";
import { h } from "./screen.js";

const NO_EFFECT = "an operator found that the effect did not happen";

function card(status, key, cell, heading, body, controls) {
  return h(
    `article.card.${TONES[status]}`,
    { key: `${status} ${key}` },
    h("div.about", h("header", badge(status), cellLink(cell), heading), body),
    controls && h("div.controls", controls),
  );
}

function answer(onsubmit, name, placeholder, button, required = false) {
  const field = h("input", { "aria-label": name, placeholder, required, autocomplete: "off", spellcheck: "false" });
  return h("form", { onsubmit }, field, button);
}

function settling(wait) {
  const { attempt } = wait;
  const happened = handler(wait, "outcome", (typed) => bodyWith({ attempt }, "value", typed));
  const failed = handler(wait, "fail", (typed) => JSON.stringify({ attempt, reason: typed || NO_EFFECT }));
  return [
    answer(happened, "Outcome", "Its result as JSON, or null", control("button.primary", "It happened"), true),
    answer(failed, "Reason for the failure", "Reason (optional)", control("button", "It did not happen")),
    h(
      "div.last",
      h("span", "A retry may repeat the effect"),
      control("button", "Retry…", { onclick: () => retry(wait) }),
    ),
  ];
}

function approving(wait) {
  const denied = handler(wait, "deny", (typed) => JSON.stringify(typed ? { reason: typed } : {}));
  return [
    h("div.last", control("button.primary", "Approve", { onclick: handler(wait, "approve") })),
    answer(denied, "Reason for denying", "Reason (optional)", control("button", "Deny")),
  ];
}

const CONTROLS = { "unknown-outcome": settling, "awaiting-approval": approving };

export function operationCard(wait) {
  const facts = [
    h("span", wait.taker ? `Taken by ${wait.taker} ` : "Opened ", when(wait.at)),
    wait.deadline !== null && h("span", wait.act === "sleep" ? "Wakes " : "Times out ", when(wait.deadline)),
    h("span", "Operation ", h("code.particle", { title: wait.operation }, wait.operation)),
  ];
  const body = [
    nounBlock(wait.arguments, wait.operation),
    wait.doubt && h("p.reason", wait.doubt),
    h("p.facts", facts),
  ];
  const heading = [h("code.act", wait.act), wait.lifecycle === "paused" && badge("paused")];
  return card(wait.status, `${wait.operation} ${wait.attempt}`, wait, heading, body, CONTROLS[wait.status]?.(wait));
}

/** `cell` is a row of a list, or the cell's own view, which says what there is to dismiss. */
export function faultCard(cell) {
  const halfDone = cell.half_done?.length > 0;
  const controls = !cell.half_done
    ? h("a.button", { href: `#/cells/${cell.cell}` }, "Look into it")
    : (halfDone || cell.undelivered !== null) && control("button", "Dismiss", { onclick: handler(cell, "dismiss") });
  const reasons = [
    cell.fault !== null && h("p.reason", cell.fault),
    halfDone && h("p.reason", `Faulted after an effect had happened, at commit ${cell.half_done.join(", ")}`),
  ];
  return card("faulted", cell.cell, cell, null, reasons, controls && h("div.last", controls));
}

export function pausedCard(cell) {
  const facts = h(
    "p.facts",
    h("span", `${count(cell.queued)} queued`),
    h("span", "Cell ", h("code", short(cell.cell))),
  );
  const resume = control("button", "Resume", { onclick: handler(cell, "resume") });
  return card(
    "paused",
    cell.cell,
    cell,
    null,
    [cell.reason && h("p.reason", cell.reason), facts],
    h("div.last", resume),
  );
}
