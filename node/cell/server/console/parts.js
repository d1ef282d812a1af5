// Small pieces that every page uses.

import { may } from "./api.js";
import { h } from "./screen.js";

const NOTICE_MS = { good: 4000, bad: 12000 };
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];
const relative = new Intl.RelativeTimeFormat("en");

export const TONES = {
  "unknown-outcome": "bad",
  "awaiting-approval": "ask",
  "awaiting-executor": "busy",
  running: "busy",
  receiving: "busy",
  sleeping: "busy",
  ready: "busy",
  idle: "plain",
  faulted: "bad",
  active: "good",
  paused: "held",
  retired: "plain",
};

export const short = (particle) => particle.slice(0, 10);
export const count = (number) => number.toLocaleString("en");
export const label = (cell) => cell.name ?? short(cell.cell);
export const badge = (word) => h(`span.badge.${TONES[word]}`, word.replace("-", " "));
export const cellLink = (cell) => h("a.name", { href: `#/cells/${cell.cell}`, title: cell.cell }, label(cell));
export const problem = (error) => error && h("p.problem", { role: "alert" }, error.message);

export function when(milliseconds) {
  const seconds = (milliseconds - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  const words = unit ? relative.format(Math.trunc(seconds / length), unit) : "just now";
  return h("time", { title: new Date(Number(milliseconds)).toString() }, words);
}

export const moreButton = (listing) =>
  listing.more && h("button.more", { onclick: () => listing.showMore() }, "Show more");

/** A button that needs `role`, and says so to a key that lacks it. */
export function control(tag, words, attributes = {}, role = "operator") {
  return h(tag, { ...attributes, ...(may(role) ? {} : { disabled: true, title: `Needs the ${role} role` }) }, words);
}

export function notify(tone, words) {
  const notice = h(`p.notice.${tone}`, words);
  document.getElementById("notices").replaceChildren(notice);
  setTimeout(() => notice.remove(), NOTICE_MS[tone]);
}

/** Asks before `act`, which is given the form. The dialog stays open, with the reason, if that is refused. */
export function confirmThen(act, { title, body, verb, tone = "danger" }) {
  const refusal = h("div");
  const onsubmit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    await act(event.target).then(
      () => dialog.close(),
      (error) => refusal.replaceChildren(problem(error)),
    );
    go.disabled = false;
  };
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Go back");
  const go = h(`button.${tone}`, verb);
  const form = h("form", { onsubmit }, h("h2", title), body, refusal, h("footer", back, go));
  const dialog = h("dialog", { "aria-label": title }, form);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
