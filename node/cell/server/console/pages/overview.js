// The figures of `cell status`. Each one that stands for a list leads to it.

import { linkTo } from "../address.js";
import { get } from "../api.js";
import { table } from "../listing.js";
import { TONES, actOf, badge, count, duration, loading, problem, programLink, section } from "../parts.js";
import { h } from "../screen.js";
import { shares } from "../shares.js";
import { Watch } from "../watch.js";

const LATE_MS = 5000; // A timer that is overdue by less is merely being fired.

const cellsLink = (program, status) => linkTo(program === null ? ["cells"] : ["programs", program], { status });
const ownerOf = ({ program }) => (program === null ? h("span.quiet", "No program") : programLink(program));

const WAITING = [
  { title: "Program", draw: ownerOf },
  { title: "Act", optional: true, draw: (row) => h("code", actOf(row)) },
  { title: "Status", draw: (row) => h("a", { href: cellsLink(row.program, row.status) }, badge(row.status)) },
  { title: "Count", number: true, draw: (row) => count(row.count) },
  { title: "Longest wait", number: true, optional: true, draw: (row) => duration(row.oldest_age_ms) },
];
const WORKERS = [
  { title: "Worker", draw: (row) => h("code", row.worker) },
  { title: "Acts", draw: (row) => h("code", row.acts.join(", ")) },
];

export function overviewPage(signal) {
  let status = null;
  const watch = new Watch(async (signal) => (status = await get("status", {}, signal)), signal);
  return {
    title: () => "Overview",
    watches: [watch],
    view: () => (status ? [problem(watch.error), figures(status)] : loading(watch)),
  };
}

const tile = (title, figure, tone, href) => h(`a.tile.panel.${tone}`, { href }, h("b", figure), h("span", title));

function figures(status) {
  const { attention, waiting, workers, timer_lag_ms: lag } = status;
  const need = (title, number, word, href = linkTo(["attention"], { kind: word })) =>
    tile(title, count(number), number ? TONES[word] : "plain", href);
  const isLate = lag > LATE_MS;
  return h(
    "div.stack",
    h("h1", status.ok ? "Nothing needs a person" : "Something needs a person"),
    h(
      "div.tiles",
      need("Unknown outcomes", attention.unknown_outcomes, "unknown-outcome"),
      need("Approvals", attention.approvals, "awaiting-approval"),
      need("Stuck or with faults", attention.faults, "faulted"),
      tile("Timers", isLate ? `${duration(lag)} late` : "On time", isLate ? "bad" : "plain", "#/timers"),
    ),
    section("Cells", `${count(status.cells)} in all`),
    status.cells ? shares(status, (word) => cellsLink(null, word)) : firstSteps(),
    section("Waiting", waiting.length ? "The longest wait comes first." : "Nothing waits."),
    waiting.length > 0 && table(WAITING, waiting, (row) => JSON.stringify([row.program, row.act, row.status])),
    section("Workers", !workers.length && "No worker serves an act."),
    workers.length > 0 && table(WORKERS, workers, (row) => row.worker),
  );
}

const firstSteps = () =>
  h("p.quiet", h("code", "cell deploy FILE"), " adds a program, whose workflows you can then start under Programs.");
