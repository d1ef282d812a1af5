// The one way to send a command: a dialog that shows what it acts on, as that was when the dialog opened.
//
// For a moment after a dialog opens or closes, the page takes no clicks and the dialog cannot be confirmed. So the
// second half of a double click, a double tap or a double Enter never lands on something that has only just appeared.

import { NoAnswer } from "./api.js";
import { announce } from "./notices.js";
import { problem } from "./parts.js";
import { h, redraw, rememberFocus } from "./screen.js";

const SETTLE_MS = 500;
const ASK_AGAIN_MS = 1000;

const element = document.getElementById("dialog");
const root = document.documentElement;
let open = null;
let settling = null;

/**
 * `body()` draws the dialog, and `send(fields)` carries out the command with the form's values and gives a notice.
 * With `waitsWhileBusy`, a command that the server refuses as busy is sent again until the operator goes back.
 */
export function confirmCommand({ title, body, verb, send, tone = "primary", waitsWhileBusy = false }) {
  if (open) return;
  const command = { title, body, verb, send, tone, waitsWhileBusy };
  open = { ...command, stage: "asking", error: null, isLeaving: false, restoreFocus: rememberFocus() };
  settle();
  element.showModal();
  (element.querySelector("textarea, input") ?? element.querySelector("h2")).focus({ preventScroll: true });
  element.scrollTop = 0;
}

function settle() {
  clearTimeout(settling);
  root.classList.add("settling");
  settling = setTimeout(() => {
    settling = null;
    root.classList.remove("settling");
    redraw();
  }, SETTLE_MS);
  redraw();
}

function close() {
  const { restoreFocus } = open;
  open = null;
  element.close();
  restoreFocus();
  settle();
}

/** A request that is on its way cannot be called back, so the dialog stays until its answer is known. */
export function leaveDialog() {
  if (open?.stage === "sending") open.isLeaving = true;
  else if (open) close();
  redraw();
}

async function attempt(dialog, fields) {
  if (open !== dialog) return;
  dialog.stage = "sending";
  redraw();
  try {
    const notice = await dialog.send(fields);
    close();
    announce(notice);
  } catch (error) {
    dialog.error = error;
    if (dialog.waitsWhileBusy && error.code === "busy") {
      dialog.stage = "waiting";
      if (dialog.isLeaving) close();
      else setTimeout(attempt, ASK_AGAIN_MS, dialog, fields);
      return redraw();
    }
    dialog.stage = "asking";
    dialog.isLeaving = false;
  }
  dispatchEvent(new Event("commanded"));
  redraw();
}

function onsubmit(event) {
  event.preventDefault();
  if (!canConfirm()) return;
  open.error = null;
  attempt(open, Object.fromEntries(new FormData(event.target)));
}

const canConfirm = () => settling === null && open.stage === "asking";

function progress({ stage, error, isLeaving }) {
  const status = (words) => h("p.quiet", { role: "status" }, words);
  if (isLeaving) return status("It has been sent, and cannot be called back. Waiting for the answer…");
  if (stage !== "asking") return status(error ? "Waiting for running work to finish. Go back to give up." : "Sending…");
  if (error instanceof NoAnswer) return problem(new Error(`${error.message} The command may have been carried out.`));
  return problem(error);
}

export function dialogView() {
  if (!open) return null;
  const cannotLeave = open.stage === "sending" && !open.waitsWhileBusy;
  return h(
    "form",
    { onsubmit, tabindex: -1, "aria-busy": String(open.stage !== "asking") },
    h("h2", { id: "dialog-title", tabindex: -1 }, open.title),
    open.body(),
    progress(open),
    h(
      "footer",
      h("button", { type: "button", onclick: leaveDialog, disabled: cannotLeave }, "Go back"),
      h(`button.${open.tone}`, { disabled: !canConfirm() }, open.verb),
    ),
  );
}

// The browser closes a dialog on Escape, and a page cannot always prevent that.
element.addEventListener("close", () => {
  if (!open || element.open) return;
  leaveDialog();
  if (open) element.showModal();
});
element.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat && event.target.localName !== "textarea") event.preventDefault();
});
// A click that is ignored must not take the focus away either.
root.addEventListener("mousedown", (event) => settling !== null && event.preventDefault());
