// Small pieces that every page uses.

import { linkTo } from "./address.js";
import { may, session } from "./api.js";
import { explain } from "./refusals.js";
import { h } from "./screen.js";

const REASON_CHARACTERS = 300;
// The closures that `cell.run_step` runs share an act, and have their names among the arguments.
const CLOSURE_ACT = /^python__.*step$/;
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
  ready: "busy",
  idle: "plain",
  stuck: "bad",
  faulted: "bad",
  active: "good",
  paused: "held",
  retired: "plain",
  done: "good",
  failed: "bad",
  cancelled: "held",
};

export const short = (particle) => particle.slice(0, 10);
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const brief = (text) => (text.length > REASON_CHARACTERS ? `${text.slice(0, REASON_CHARACTERS)}…` : text);
export const label = (cell) => cell.name ?? short(cell.cell);
export const badge = (word, tone = TONES[word] ?? "plain") => h(`span.badge.${tone}`, word.replace("-", " "));
export const cellLink = (cell) => h("a.name", { href: `#/cells/${cell.cell}`, title: cell.cell }, label(cell));
export const targetLink = (name) => h("a.name", { href: linkTo(["cells", name]) }, isCellId(name) ? short(name) : name);
export const programLink = (name) => h("a.name", { href: linkTo(["programs", name]) }, name);
export const isCellId = (text) => /^[0-9a-f]{64}$/.test(text);
export const particle = (id) => h("code.particle", { title: id }, id);
export const problem = (error) => error && h("p.problem", { role: "alert" }, explain(error));
export const nothingMatches = () => empty("Nothing matches", "Change the search or the filters.");
export const empty = (title, ...words) => h("div.empty", h("h2", title), h("p", words));

export const loading = (watch) => problem(watch.error) ?? h("p.quiet", "Loading…");
export const section = (title, words) => h("div.group", h("h2", title), words && h("p", words));

/** The badges of a cell. A workflow that has ended is idle and retired, which its ending says better. */
export function standing({ status, lifecycle, ending, fault }) {
  const words = ending ? [ending] : [status, lifecycle !== "active" && lifecycle];
  if (fault !== null && ending !== "failed" && status !== "stuck") words.push("faulted");
  return words.map((word) => word && badge(word));
}

/** The act of an operation, by the name that its program uses. */
export const actOf = ({ act, arguments: given }) =>
  CLOSURE_ACT.test(act) ? ([given?.step, given].find((name) => typeof name === "string") ?? "run_step") : act;

/** A child or a call has the status `awaiting-executor`, although it waits for another cell and for no worker. */
export const statusOf = ({ act, status }) =>
  status === "awaiting-executor" && ["cell.child", "call"].includes(act) ? "running" : status;

export function grantsOf({ grants }) {
  const acts = Object.entries(grants)
    .filter(([act]) => !CLOSURE_ACT.test(act))
    .map(([act, mode]) => (mode === "ask" ? `${act} (asks)` : act));
  return acts.length ? `May use ${acts.join(", ")}` : "No grants";
}

export function duration(milliseconds) {
  if (milliseconds < 1000) return `${milliseconds} ms`;
  if (milliseconds < 60_000) return `${Math.floor(milliseconds / 100) / 10} s`;
  const minutes = Math.floor(milliseconds / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(milliseconds / 1000) % 60} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${count(Math.floor(hours / 24))} d ${hours % 24} h`;
}

export const dayOf = (milliseconds) => days.format(milliseconds);
export const timeOf = (milliseconds) => times.format(milliseconds);

export function dated(milliseconds) {
  const date = new Date(Number(milliseconds));
  return h("time", Number.isNaN(date.getTime()) ? "in the far future" : `${dayOf(date)}, ${timeOf(date)}`);
}

export function when(milliseconds) {
  const date = new Date(Number(milliseconds));
  if (Number.isNaN(date.getTime())) return h("time", "in the far future");
  const seconds = (date - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  const words = unit ? relative.format(Math.round(seconds / length), unit) : "just now";
  return h("time", { title: date.toString() }, words);
}

/** A button that opens a command's dialog. It is switched off for a credential that lacks `role`. */
export const control = (words, onclick, { role = "operator", enabled = true, tone = "ordinary" } = {}) =>
  h(`button.${tone}`, { key: words, onclick, disabled: !enabled || !may(role) }, `${words}…`);

/** Says why buttons are switched off, where they are. A tooltip would not show on a phone. */
export const roleNote = (role, what) =>
  !may(role) && h("p.quiet.role", `${what} needs the ${role} role. You are signed in with the ${session.role} role.`);
