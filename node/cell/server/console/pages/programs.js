// The deployed programs, and at #/programs/NAME one of them, with its versions and its cells.

import { address, linkWith } from "../address.js";
import { get } from "../api.js";
import { CellList, countsOf } from "../cell-list.js";
import * as commands from "../commands.js";
import { table } from "../listing.js";
import {
  badge,
  control,
  count,
  counted,
  empty,
  grantsOf,
  loading,
  problem,
  programLink,
  roleNote,
  when,
} from "../parts.js";
import { h, redraw } from "../screen.js";
import { bar, shares } from "../shares.js";
import { Watch } from "../watch.js";

const PROGRAMS = [
  { title: "Program", draw: (row) => programLink(row.program) },
  { title: "Kind", optional: true, draw: (row) => (row.code === null ? `Python ${row.kind}` : row.kind) },
  { title: "Version", number: true, draw: (row) => row.version },
  { title: "Cells", number: true, draw: (row) => count(row.counts.cells) },
  { title: "Faulted", number: true, draw: (row) => count(row.counts.faulted) },
  { title: "By status", optional: true, draw: (row) => bar(row.counts) },
  { title: "Deployed", optional: true, number: true, draw: (row) => when(row.at) },
];
const VERSIONS = [
  { title: "Version", draw: (row) => [row.version, " ", row.migrates && badge("migrates")] },
  { title: "File", optional: true, draw: (row) => h("code", row.file) },
  { title: "Grants", draw: (row) => grantsOf(row) },
  { title: "Deployed", number: true, draw: (row) => when(row.at) },
];

export function programsPage(signal) {
  let rows = null;
  const watch = new Watch(load, signal);

  async function load(signal) {
    const [{ programs }, status] = await Promise.all([get("programs", {}, signal), get("status", {}, signal)]);
    rows = programs.map((row) => ({ ...row, counts: countsOf(status, row.program) }));
  }

  function view() {
    if (!rows) return loading(watch);
    return [
      h("h1.unseen", "Programs"),
      problem(watch.error),
      rows.length
        ? table(PROGRAMS, rows, (row) => row.program)
        : empty("There are no programs yet", h("code", "cell deploy FILE"), " adds one."),
    ];
  }

  return { title: () => "Programs", watches: [watch], view };
}

export function programPage(signal) {
  // Unlike `decodeURIComponent`, this does not throw on a stray percent sign.
  const program = new URLSearchParams(`name=${address.path[1].replaceAll("+", "%2B")}`).get("name");
  const list = new CellList(signal, program);
  const watch = new Watch(load, signal);
  let versions = null; // The latest comes first.
  let showsVersions = false;

  async function load(signal) {
    versions = (await get("programs", { program }, signal)).programs.toReversed();
  }

  function heading() {
    const [latest] = versions;
    const onclick = () => {
      showsVersions = !showsVersions;
      redraw();
    };
    const isWorkflow = latest.kind === "workflow";
    return h(
      "div.heading",
      { tabindex: -1 },
      h(
        "div.about",
        h("header", h("h1", program), badge(latest.kind), badge(`version ${latest.version}`)),
        h(
          "p.facts",
          h("span", grantsOf(latest)),
          latest.keep && h("span", `Retired cells are kept for ${latest.keep}`),
          h("button.link", { onclick, "aria-expanded": String(showsVersions) }, counted(versions.length, "version")),
        ),
        isWorkflow && roleNote("submitter", "Starting a workflow"),
      ),
      isWorkflow && control("Start a workflow", () => commands.start(latest), { role: "submitter", tone: "primary" }),
    );
  }

  function view() {
    if (!versions) return loading(watch);
    return h(
      "div.stack",
      heading(),
      problem(watch.error),
      showsVersions && h("div.versions", table(VERSIONS, versions, (row) => row.version)),
      list.counts?.cells > 0 && shares(list.counts, (status) => linkWith({ status, rows: null })),
      h("div.cells", list.view(empty("It has no cells yet", "Each key that is started or sent an event gets one."))),
    );
  }

  return {
    title: () => program,
    watches: [watch, list.watch],
    heard: () => [list.watch],
    moved: list.moved,
    view,
  };
}
