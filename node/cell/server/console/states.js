// The agent's code and memory: what is deployed, what is saved, and the swaps between them.

import { get, post } from "./api.js";
import { confirmThen, control, count, notify, problem, short, when } from "./parts.js";
import { h } from "./screen.js";
import { Watch } from "./watch.js";

const COLUMNS = ["State", "Particle", "Saved", "Pack", "Notes", ""];
const BACKED_UP = "Running work finishes first, and a backup is saved, so this can be undone.";

export function statesPage(signal) {
  let overview;
  const watch = new Watch(async () => (overview = await get("states", {}, signal)), signal);
  return {
    title: () => "State",
    watches: [watch],
    tick() {},
    heard: () => watch.soon(),
    view: () => [
      h("h1.unseen", "State"),
      watch.error?.code === "not-found" ? absent() : problem(watch.error),
      overview && h("div.stack.states", current(overview), saved(overview), starters(overview)),
    ],
  };
}

const absent = () =>
  h("div.empty", h("h2", "No agent here"), h("p", "This server lacks the ", h("code", "agent"), " extra."));

/** `body` makes the request from the dialog's form, and `done` the notice from the answer. */
const ask = (path, body, done, dialog) => () =>
  confirmThen(async (form) => {
    notify("good", done(await post(path, JSON.stringify(body(form)))));
    dispatchEvent(new Event("commanded"));
  }, dialog());

const save = ask(
  "states",
  ({ elements }) => ({
    name: elements.state.value.trim(),
    code: elements.parts.value !== "memory",
    memory: elements.parts.value !== "code",
  }),
  ({ name }) => `Saved as ${name}`,
  () => ({
    title: "Save the agent's state",
    body: [
      h("label", "Name", h("input", { name: "state", required: true, autocomplete: "off" })),
      h("label", "What to save", h("select", { name: "parts" }, ["code and memory", "code", "memory"].map(option))),
    ],
    verb: "Save",
    tone: "primary",
  }),
);
const option = (words) => h("option", words);

function swapButton(words, path, body, title, effect, done) {
  const dialog = () => ({ title, body: h("p", effect), verb: words });
  return control("button", `${words}…`, { onclick: ask(path, () => body, done, dialog) }, "admin");
}

const withBackup = (words) => (answer) => `${words}. To undo it, use ${answer.backup}`;

const deploy = (name) =>
  swapButton(
    "Deploy",
    "states/deploy",
    { name },
    `Deploy ${name}?`,
    `Memory stays. ${BACKED_UP}`,
    withBackup("Deployed"),
  );

const restore = (name) =>
  swapButton(
    "Restore",
    "states/restore",
    { name },
    `Restore ${name}?`,
    `Code stays. ${BACKED_UP}`,
    withBackup("Restored"),
  );

const empty = () =>
  swapButton(
    "Empty the memory",
    "states/restore",
    { empty: true },
    "Empty the memory?",
    `The agent forgets all its notes, artifacts, summaries and open turns. ${BACKED_UP}`,
    withBackup("Emptied"),
  );

const forget = (name) =>
  swapButton("Forget", "states/forget", { name }, `Forget ${name}?`, "This cannot be undone.", () => `Forgot ${name}`);

const current = ({ deployed, notes }) =>
  h(
    "div.toolbar",
    h("h2", `Deployed: ${deployed}`),
    h("span.tally", `${count(notes)} ${notes === 1 ? "note" : "notes"}`),
    control("button.primary", "Save…", { onclick: save }),
    empty(),
  );

function saved({ states, quota, retention_days }) {
  const terms = `${count(states.length)} of ${count(quota)}. Automatic backups last ${count(retention_days)} days.`;
  const head = h(
    "thead",
    h(
      "tr",
      COLUMNS.map((column) => h("th", column)),
    ),
  );
  return [
    h("header.group", h("h2", "Saved states"), h("p", terms)),
    states.length > 0 && h("table.panel", head, h("tbody.steady", states.map(row))),
  ];
}

const row = ({ name, particle, at, pack, notes }) =>
  h(
    "tr",
    { key: name },
    h("td", h("b", name)),
    h("td", h("code", { title: particle }, short(particle))),
    h("td", when(Date.parse(at))),
    h("td", pack),
    h("td", notes !== null && count(notes)),
    h("td", pack !== null && deploy(name), notes !== null && restore(name), forget(name)),
  );

const starters = (overview) => [
  h("header.group", h("h2", "Starter packs"), h("p", "They ship with cell, and cannot be changed.")),
  overview.starters.map(({ name, description }) =>
    h("div.toolbar", { key: name }, h("b", name), h("span.tally", description), deploy(name)),
  ),
];
