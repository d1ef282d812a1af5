// What an operator can do. Each command says how it went, and has the page reload.

import { post } from "./api.js";
import { bodyWith, nounLine } from "./noun.js";
import { confirmThen, label, notify } from "./parts.js";
import { h } from "./screen.js";

const DONE = {
  outcome: "Outcome recorded",
  fail: "Failure recorded",
  retry: "Offered again",
  approve: "Approved",
  deny: "Denied",
  run: "Run",
  pause: "Paused",
  resume: "Resumed",
  cancel: "Invocation cancelled",
  dismiss: "Dismissed",
  events: "Event submitted",
};

/** `target` is a cell's view or row, or an operation's row. */
async function command(target, verb, body, headers) {
  const path = ["outcome", "fail", "retry", "approve", "deny"].includes(verb) ? `operations/${target.operation}/` : "";
  const { fault } = await post(`cells/${target.cell}/${path}${verb}?states=false`, body, headers);
  const faulted = fault && fault !== target.fault;
  notify(faulted ? "bad" : "good", `${DONE[verb]}: ${label(target)}${faulted ? `. It then faulted: ${fault}` : ""}`);
  dispatchEvent(new Event("commanded"));
}

/** A handler for a button or a form. `body` makes the request's JSON from what the form's field holds. */
export const handler =
  (target, verb, body = () => "{}") =>
  async (event) => {
    event.preventDefault();
    const field = event.currentTarget.querySelector("input");
    try {
      await command(target, verb, body(field?.value.trim()));
      if (field) field.value = "";
    } catch (error) {
      notify("bad", error.message);
    }
  };

export function retry(wait) {
  confirmThen(() => command(wait, "retry", JSON.stringify({ attempt: wait.attempt })), {
    title: "The effect may happen twice",
    body: [
      h("p.quoted", h("b", wait.act), " ", nounLine(wait.arguments)),
      h("p", "Nobody knows whether the first attempt took effect. If it did, a retry does it a second time."),
      h("p", "Retry only if you know that it did not, or that doing it twice is harmless."),
    ],
    verb: "Retry anyway",
  });
}

export function cancel(cell) {
  confirmThen(() => command(cell, "cancel"), {
    title: `Cancel the live invocation of ${label(cell)}?`,
    body: h("p", "The state stays as it was. Effects that have happened are not undone. The next event then runs."),
    verb: "Cancel the invocation",
  });
}

export function submit(cell) {
  // One nonce for one text, so that sending it again after a lost answer admits nothing twice.
  const mint = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
  let nonce = mint();
  const field = h("textarea", { rows: 6, required: true, spellcheck: "false", oninput: () => (nonce = mint()) });
  const send = async () =>
    command(cell, "events", bodyWith({}, "event", field.value.trim()), { "Idempotency-Key": nonce });
  confirmThen(send, {
    title: `Submit an event to ${label(cell)}`,
    body: h("label", "The event, as JSON", field),
    verb: "Submit",
    tone: "primary",
  });
}
