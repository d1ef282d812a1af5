// What is to come: the schedules, and every sleep, deadline, retry and delayed message, soonest first.

import { address, amend, linkTo, linkWith } from "../address.js";
import { get } from "../api.js";
import * as commands from "../commands.js";
import { Listing, moreButton, reloadOn, table, tally } from "../listing.js";
import { fieldBlock } from "../noun.js";
import {
  actOf,
  badge,
  cellLink,
  control,
  count,
  dated,
  loading,
  problem,
  programLink,
  roleNote,
  section,
  targetLink,
  when,
} from "../parts.js";
import { h, redraw } from "../screen.js";
import { Watch } from "../watch.js";

const HAPPENINGS = {
  sleep: () => "Wakes",
  deadline: (timer) => [h("code", actOf(timer)), " times out"],
  retry: (timer) => [h("code", actOf(timer)), " is tried again"],
  message: ({ target }) => ["Sends a message to ", targetLink(target)],
  schedule: ({ isPaused }) => (isPaused ? "Nothing, since it is paused" : "Fires"),
};

const TIMERS = [
  { title: "Cell", draw: cellLink },
  { title: "What happens", draw: (timer) => HAPPENINGS[timer.kind](timer) },
  { title: "When", draw: (timer) => [timer.overdue && badge("overdue", "bad"), when(timer.due)] },
  { title: "Time", optional: true, number: true, draw: (timer) => dated(timer.due) },
];
const SCHEDULES = [
  { title: "Schedule", draw: (row) => h("a.name", { href: linkWith({ schedule: row.cell }) }, row.name) },
  { title: "Times", draw: (row) => [h("code", row.cron), " ", h("span.quiet", row.zone)] },
  { title: "Target", optional: true, draw: linkToTarget },
  { title: "Next", draw: (row) => (row.paused ? badge("paused") : when(row.next_at)) },
  { title: "Fired", optional: true, number: true, draw: (row) => count(row.fired) },
  { title: "Skipped", optional: true, number: true, draw: (row) => count(row.skipped) },
];

function linkToTarget({ target, starts }) {
  return starts ? programLink(target) : targetLink(target);
}

export function timersPage(signal) {
  const timers = new Listing("timers");
  const watch = new Watch((signal) => Promise.all([loadSchedules(signal), loadTimers(signal)]), signal);
  const isOverdueOnly = () => Boolean(address.query.overdue);
  const loadTimers = (signal) => timers.load({ overdue: isOverdueOnly() }, signal);
  const reloadTimers = reloadOn(watch, "overdue", "rows");
  let schedules = null;
  let shown = address.query.schedule;

  async function loadSchedules(signal) {
    ({ schedules } = await get("schedules", {}, signal));
  }

  function moved() {
    reloadTimers();
    if (shown === address.query.schedule) return;
    shown = address.query.schedule;
    redraw();
    document.querySelector(".selection")?.focus();
  }

  function view() {
    if (!schedules) return loading(watch);
    const selected = schedules.find(({ cell }) => cell === address.query.schedule);
    const paused = new Set(schedules.filter((each) => each.paused).map(({ cell }) => cell));
    const rows = timers.rows.map((timer) => ({ ...timer, isPaused: paused.has(timer.cell) }));
    const onclick = () => amend({ overdue: isOverdueOnly() ? null : "true", rows: null });
    return h(
      "div.stack",
      h("h1.unseen", "Timers and schedules"),
      problem(watch.error),
      section("Schedules", !schedules.length && ["There are none. ", h("code", "cell schedule add"), " makes one."]),
      selected && scheduleCard(selected),
      schedules.length > 0 && h("div.schedules", table(SCHEDULES, schedules, (row) => row.cell)),
      section("Timers", "The soonest comes first."),
      h(
        "div.timers",
        h(
          "div.toolbar",
          h("button", { onclick, "aria-pressed": String(isOverdueOnly()) }, "Only overdue"),
          tally(timers, "timer"),
        ),
        rows.length > 0 && table(TIMERS, rows, (timer) => timer.id),
        moreButton(timers),
      ),
    );
  }

  return { title: () => "Timers", watches: [watch], moved, view };
}

function scheduleCard(schedule) {
  const { cell, name, cron, zone, paused, starts, next_at, last_at } = schedule;
  return h(
    `article.selection.card.${paused ? "held" : "good"}`,
    { key: cell, tabindex: -1, "aria-label": "Selected schedule" },
    h("header", badge(paused ? "paused" : "active"), h("span.name", name), h("code", cron), h("span.quiet", zone)),
    h("p", starts ? "It starts " : "It sends an event to ", linkToTarget(schedule), ", with this value:"),
    fieldBlock(schedule, "value", cell),
    h(
      "p.facts",
      !paused && h("span", "Next on ", dated(next_at)),
      last_at !== null && h("span", "Last on ", dated(last_at)),
      h("a", { href: linkTo(["cells", cell]) }, "Its history"),
    ),
    h(
      "div.buttons",
      paused
        ? control("Resume", () => commands.resumeSchedule(schedule))
        : control("Pause", () => commands.pauseSchedule(schedule)),
    ),
    roleNote("operator", "Pausing or resuming"),
  );
}
