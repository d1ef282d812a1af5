// What the last command did. Its events may run on in another process, so a fault that comes later is added.

import { brief, count } from "./parts.js";
import { h, redraw } from "./screen.js";

const GOOD_NEWS_MS = 8000;
const FAULTS_KEPT = 10_000;

// The latest `{index, reason}` of each event. The stream may tell of a fault before the command's answer comes.
const heardFaults = new Map();
let notice = null;

/**
 * `moved` has a `{event, index}` for each event that the command moved on, where `index` is the commit that the
 * operator saw. `faults` are the `{event, reason}` that its answers reported. `link` is `{href, words}`.
 */
export function announce({ words, tone = "good", moved = [], faults = [], link = null }) {
  const fresh = {
    words,
    tone,
    link,
    seen: new Map(moved.map(({ event, index }) => [event, index])),
    reasons: new Map(faults.map(({ event, reason }) => [event, reason])),
    isShown: true,
  };
  notice = fresh;
  for (const event of notice.seen.keys()) addHeardFault(event);
  setTimeout(() => toneOf(fresh) === "good" && hide(fresh), GOOD_NEWS_MS);
  redraw();
}

export function hearFaults({ index, records }) {
  for (const { event, reason } of records.filter(({ kind }) => kind === "fault")) {
    heardFaults.set(event, { index, reason: brief(reason) });
    if (notice && addHeardFault(event)) redraw();
  }
  while (heardFaults.size > FAULTS_KEPT) heardFaults.delete(heardFaults.keys().next().value);
}

/** A fault that was there before the command, as the one that a redrive mends, is no news. */
function addHeardFault(event) {
  const fault = heardFaults.get(event);
  const isNews = fault && notice.seen.has(event) && fault.index > notice.seen.get(event) && !notice.reasons.has(event);
  if (!isNews) return false;
  notice.reasons.set(event, fault.reason);
  notice.isShown = true;
  return true;
}

function hide(shown) {
  shown.isShown = false;
  redraw();
}

const toneOf = ({ tone, reasons }) => (reasons.size ? "bad" : tone);

function faultSentence({ seen, reasons }) {
  const own = [...reasons].filter(([event]) => seen.has(event)).map(([, reason]) => reason);
  if (!own.length) return `A later event faulted: ${brief([...reasons.values()][0])}`;
  if (seen.size === 1) return `The event then faulted: ${brief(own[0])}`;
  return `${count(own.length)} of them then faulted, as with: ${brief(own[0])}`;
}

export function noticeView() {
  if (!notice?.isShown) return null;
  return h(
    `div.notice.${toneOf(notice)}`,
    h("p", notice.words, notice.reasons.size > 0 && ` ${faultSentence(notice)}`),
    notice.link && h("a.name", { href: notice.link.href, onclick: () => hide(notice) }, notice.link.words),
    h("button.link", { onclick: () => hide(notice) }, "Close"),
  );
}
