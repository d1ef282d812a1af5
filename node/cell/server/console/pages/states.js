// The agent's code and memory: what is deployed, what is saved, and the swaps between them.

import { get, post } from "../api.js";
import { confirmCommand } from "../dialog.js";
import { control, count, counted, empty, particle, problem, roleNote, section, when } from "../parts.js";
import { h } from "../screen.js";
import { Watch } from "../watch.js";

const BACKED_UP = "Running work finishes first, and a backup is saved, so this can be undone.";
const PARTS = ["code and memory", "code", "memory"];

export function statesPage(signal) {
  let overview;
  const watch = new Watch(async (signal) => (overview = await get("states", {}, signal)), signal);
  return {
    title: () => "State",
    watches: [watch],
    view: () => [
      h("h1.unseen", "State"),
      watch.error?.code === "not-found" ? absent() : problem(watch.error),
      overview && h("div.stack", current(overview), saved(overview), starters(overview)),
      !overview && !watch.error && h("p.quiet", "Loading…"),
    ],
  };
}

const absent = () => empty("No agent here", "This server lacks the ", h("code", "agent"), " extra.");

const save = () =>
  confirmCommand({
    title: "Save the agent's state",
    body() {
      const options = PARTS.map((words) => h("option", words));
      return [
        h("label", "Name", h("input", { name: "name", required: true, autocomplete: "off" })),
        h("label", "What to save", h("select", { name: "parts" }, options)),
      ];
    },
    verb: "Save",
    async send({ name, parts }) {
      const body = { name: name.trim(), code: parts !== "memory", memory: parts !== "code" };
      return { words: `Saved as ${(await post("states", JSON.stringify(body))).name}.` };
    },
  });

/** The routes go by name, and a colleague may have forgotten a state and saved another under the same one. */
async function requireSame(state) {
  const { states } = await get("states");
  if (!states.some(({ name, particle, at }) => name === state.name && particle === state.particle && at === state.at)) {
    throw new Error(`Nothing was done, because ${state.name} was forgotten or replaced since you opened this.`);
  }
}

/** `state` is the saved state that the command is about, if there is one. `describe(answer)` words the notice. */
function adminButton(verb, { title, effect, path, body, state, describe }) {
  async function send() {
    if (state) await requireSame(state);
    return { words: describe(await post(`states/${path}`, JSON.stringify(body))) };
  }
  const dialog = { title, body: () => h("p", effect), verb, tone: "danger", waitsWhileBusy: "wait" in body, send };
  return control(verb, () => confirmCommand(dialog), { role: "admin" });
}

const withBackup = (words) => (answer) => `${words}. To undo it, use ${answer.backup}.`;

// A swap is sent with `wait: 0`. The dialog does the waiting, because a server that waits cannot be called back.

const deployButton = (name, state) =>
  adminButton("Deploy", {
    title: `Deploy ${name}?`,
    effect: `Memory stays. ${BACKED_UP}`,
    path: "deploy",
    body: { name, wait: 0 },
    state,
    describe: withBackup(`Deployed ${name}`),
  });

const restoreButton = (state) =>
  adminButton("Restore", {
    title: `Restore ${state.name}?`,
    effect: `Code stays. ${BACKED_UP}`,
    path: "restore",
    body: { name: state.name, wait: 0 },
    state,
    describe: withBackup(`Restored ${state.name}`),
  });

const emptyButton = () =>
  adminButton("Empty the memory", {
    title: "Empty the memory?",
    effect: `The agent forgets all its notes, artifacts, summaries and open turns. ${BACKED_UP}`,
    path: "restore",
    body: { empty: true, wait: 0 },
    describe: withBackup("Emptied the memory"),
  });

const forgetButton = (state) =>
  adminButton("Forget", {
    title: `Forget ${state.name}?`,
    effect: "This cannot be undone.",
    path: "forget",
    body: { name: state.name },
    state,
    describe: () => `Forgot ${state.name}.`,
  });

const entry = (name, facts, buttons) =>
  h("li", { key: name }, h("div.about", h("b.name", name), h("p.facts", facts)), h("div.buttons", buttons));

const current = ({ deployed, notes }) => [
  h(
    "div.toolbar",
    h("h2", `Deployed: ${deployed}`),
    h("span.tally", counted(notes, "note")),
    h("div.buttons", control("Save", save, { tone: "primary" }), emptyButton()),
  ),
  roleNote("operator", "Saving"),
  roleNote("admin", "Deploying, restoring or forgetting"),
];

function saved({ states, quota, retention_days }) {
  const terms = `${count(states.length)} of ${count(quota)}. Automatic backups last ${count(retention_days)} days.`;
  return [
    section("Saved states", terms),
    states.length > 0 && h("ul.entries.panel", { key: "saved" }, states.map(savedEntry)),
  ];
}

function savedEntry(state) {
  const { name, pack, notes } = state;
  const facts = [
    h("span", "Saved ", when(Date.parse(state.at))),
    pack !== null && h("span", `Pack ${pack}`),
    notes !== null && h("span", counted(notes, "note")),
    particle(state.particle),
  ];
  const buttons = [pack !== null && deployButton(name, state), notes !== null && restoreButton(state)];
  return entry(name, facts, [buttons, forgetButton(state)]);
}

function starters(overview) {
  const entries = overview.starters.map(({ name, description }) => entry(name, description, deployButton(name)));
  return [
    section("Starter packs", "They ship with cell, and cannot be changed."),
    h("ul.entries.panel", { key: "starters" }, entries),
  ];
}
