// What the last command did. Its event may run on in another process, so a fault that comes later is added.

import { h, redraw } from "./screen.js";

const GOOD_NEWS_MS = 8000;
const FAULTS_KEPT = 1000;
const REASON_CHARACTERS = 300;

const heardFaults = new Map(); // Reasons by event. The stream may tell of one before the command's answer comes.
let notice = null;

/**
 * `event` is the one that the command moved on, and `faults` are those that its answer reported.
 * `link` is `{href, words}`, for a page to go on to.
 */
export function announce({ words, tone = "good", event = null, faults = [], link = null }) {
  const fresh = { words, tone, event, link, faults: [...faults], isShown: true };
  notice = fresh;
  addHeardFault();
  setTimeout(() => toneOf(fresh) === "good" && hide(fresh), GOOD_NEWS_MS);
  redraw();
}

export function hearFaults({ records }) {
  for (const { kind, event, reason } of records) if (kind === "fault") heardFaults.set(event, reason);
  while (heardFaults.size > FAULTS_KEPT) heardFaults.delete(heardFaults.keys().next().value);
  if (notice && addHeardFault()) redraw();
}

function addHeardFault() {
  const { event, faults } = notice;
  if (!heardFaults.has(event) || faults.some((fault) => fault.event === event)) return false;
  faults.unshift({ event, reason: heardFaults.get(event) });
  notice.isShown = true;
  return true;
}

function hide(shown) {
  shown.isShown = false;
  redraw();
}

const toneOf = ({ tone, faults }) => (faults.length ? "bad" : tone);

export function noticeView() {
  if (!notice?.isShown) return null;
  const [fault] = notice.faults;
  const subject = fault?.event === notice.event ? "The event then faulted" : "A later event faulted";
  return h(
    `div.notice.${toneOf(notice)}`,
    h("p", notice.words, fault && ` ${subject}: ${fault.reason.slice(0, REASON_CHARACTERS)}`),
    notice.link && h("a.name", { href: notice.link.href, onclick: () => hide(notice) }, notice.link.words),
    h("button.link", { onclick: () => hide(notice) }, "Close"),
  );
}
