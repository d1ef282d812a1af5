// Small pieces that every page uses.

import { may, session } from "./api.js";
import { explain } from "./refusals.js";
import { h } from "./screen.js";

const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];
const relative = new Intl.RelativeTimeFormat("en");
const days = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });
const times = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

export const TONES = {
  "unknown-outcome": "bad",
  "awaiting-approval": "ask",
  "awaiting-executor": "busy",
  retrying: "busy",
  running: "busy",
  receiving: "busy",
  sleeping: "busy",
  receiving: "busy",
  ready: "busy",
  idle: "plain",
  stuck: "bad",
  faulted: "bad",
  active: "good",
  paused: "held",
  retired: "plain",
};

export const short = (particle) => particle.slice(0, 10);
export const count = (number) => number.toLocaleString("en");
export const label = (cell) => cell.name ?? short(cell.cell);
export const badge = (word, tone = TONES[word] ?? "plain") => h(`span.badge.${tone}`, word.replace("-", " "));
export const cellLink = (cell) => h("a.name", { href: `#/cells/${cell.cell}`, title: cell.cell }, label(cell));
export const particle = (id) => h("code.particle", { title: id }, id);
export const problem = (error) => error && h("p.problem", { role: "alert" }, explain(error));
export const empty = (title, ...words) => h("div.empty", h("h2", title), h("p", words));

export const dayOf = (milliseconds) => days.format(milliseconds);
export const timeOf = (milliseconds) => times.format(milliseconds);
export const dated = (milliseconds) => h("time", `${dayOf(milliseconds)}, ${timeOf(milliseconds)}`);

export function when(milliseconds) {
  const date = new Date(Number(milliseconds));
  if (Number.isNaN(date.getTime())) return h("time", "in the far future");
  const seconds = (date - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  const words = unit ? relative.format(Math.trunc(seconds / length), unit) : "just now";
  return h("time", { title: date.toString() }, words);
}

/** A button that opens a command's dialog. It is switched off for a credential that lacks `role`. */
export const control = (words, onclick, { role = "operator", enabled = true, tone = "ordinary" } = {}) =>
  h(`button.${tone}`, { key: words, onclick, disabled: !enabled || !may(role) }, `${words}…`);

/** Says why buttons are switched off, where they are. A tooltip would not show on a phone. */
export const roleNote = (role, what) =>
  !may(role) && h("p.quiet.role", `${what} needs the ${role} role. You are signed in with the ${session.role} role.`);
