// The panels of a cell's page that only show things: its state, its source and one record.

import { address, amend } from "../../address.js";
import { fieldBlock, nounBlock, size } from "../../noun.js";
import { count, isCellId, particle, problem, short, targetLink } from "../../parts.js";
import { h } from "../../screen.js";
import { spellPath } from "./paths.js";
import { sourceView } from "./source.js";

const CHANGES_SHOWN = 100;
const LINKS = ["event", "operation", "attempt", "message"];
const PLACE_FIELDS = ["kind", "id", "cell", "index", "commit", "at", "links", "frames", "salt", "request", "former"];

export const panel = (name, heading, ...body) =>
  h(`section.panel.${name}`, { key: name, "aria-label": name, tabindex: -1 }, h("header", heading), body);

export const scroller = (...body) => h("div.scroller", { tabindex: 0 }, body);

function change(sides) {
  const place = spellPath(sides.path);
  const side = (tag, name) => h(tag, fieldBlock(sides, name, `${name} ${place}`));
  return h(
    "li",
    h("button.link.path", { title: "Find when this changed", onclick: () => amend({ field: place }) }, place),
    sides.change !== "added" && side("del", "before"),
    sides.change !== "removed" && side("ins", "after"),
  );
}

export function statePanel({ view, from, changes, comparisonError }) {
  const base = h("input", {
    inputmode: "numeric",
    placeholder: from,
    value: address.query.since ?? "",
    oninput: ({ target }) => amend({ since: target.value.trim() }),
  });
  const rest = changes.length - CHANGES_SHOWN;
  return panel(
    "state",
    [h("h2", `State at commit ${count(view.head.index)}`), h("label", "Changes since", base)],
    h(
      "div.halves",
      scroller(fieldBlock(view, "state", "state")),
      scroller(
        h("ul.changes", changes.slice(0, CHANGES_SHOWN).map(change)),
        problem(comparisonError) ?? (!changes.length && h("p.quiet", `The same as at commit ${count(from)}.`)),
        rest > 0 && h("p.quiet", `And ${count(rest)} more, which `, h("code", "cell diff"), " lists."),
      ),
    ),
  );
}

export function sourcePanel({ source, file, mark }) {
  const column = mark?.column ? `, column ${mark.column}` : "";
  const place = mark && h(`span.badge.${mark.tone}`, `${mark.words} line ${mark.line}${column}`);
  const unstored = h("p.quiet.unstored", "Python code is not stored. Only its workers have it.");
  const body = source === null ? unstored : scroller(sourceView(source, mark));
  return panel("source", [h("h2", "Source"), h("code.file", file), place], body);
}

/** The target of a schedule's terms may be a program. */
const leadsToCell = (record, name) =>
  name === "origin" ? isCellId(record.origin) : name === "target" && !(record.kind === "schedule" && record.starts);

/** `open` takes a particle of this cell, or null to close the record. */
export function recordView(record, open) {
  const link = (id, words) => h("button.link", { onclick: () => open(id) }, words);
  const shown = (name, value) => {
    if (name.startsWith("large_")) return link(record.id, `Load ${size(value)}`);
    if (leadsToCell(record, name)) return targetLink(value);
    return LINKS.includes(name) ? link(value, short(value)) : nounBlock(value, `record ${name}`);
  };
  const fields = Object.entries(record).filter(
    ([name, value]) =>
      !PLACE_FIELDS.includes(name) && (value !== null || ["value", "arguments", "state"].includes(name)),
  );
  return h(
    "aside.detail",
    { "aria-label": "record" },
    h("header", h("h2", record.kind), particle(record.id), link(null, "Close")),
    scroller(
      h(
        "dl",
        fields.map(([name, value]) => [h("dt", name.replace("large_", "")), h("dd", shown(name, value))]),
      ),
    ),
  );
}
