// Nouns, kept exact. A number that JavaScript would spell differently (2^200, 1.0) stays as its source text,
// and what the operator types is sent as typed.

import { h, redraw } from "./screen.js";

const LINE_WIDTH = 44;
const FIRST_CHARACTERS = 4000;
const INVISIBLE = /[\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

const allowances = new Map();

export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );

/** The JSON of `fields` and one more, whose value is the JSON text `typed`. */
export function bodyWith(fields, name, typed) {
  try {
    JSON.parse(typed); // one whole value, so it cannot reach into the fields around it
  } catch {
    throw new Error('That is not JSON. Text needs double quotes, as in "paid" or {"id": 7}.');
  }
  const members = Object.entries(fields).map(([key, value]) => `"${key}":${JSON.stringify(value)}`);
  return `{${[...members, `"${name}":${typed}`].join(",")}}`;
}

export const quote = (text) =>
  JSON.stringify(text).replace(INVISIBLE, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

// JavaScript puts keys such as "10" first, and compares by UTF-16 unit.
function byCodePoint(a, b) {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  return (a.codePointAt(at) ?? -1) - (b.codePointAt(at) ?? -1);
}

const isContainer = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON(value);

/** The JSON of a noun as [kind, text] pieces, made only as far as they are read. With no `indent`, on one line. */
function* pieces(value, indent) {
  if (typeof value === "string") return yield ["text", quote(value)];
  if (!isContainer(value)) return yield ["atom", JSON.stringify(value)];
  const list = Array.isArray(value);
  const broken = indent !== undefined && take(pieces(value), Math.max(2, LINE_WIDTH - indent.length)).cut;
  const inner = broken ? `${indent}  ` : undefined;
  let separator = broken ? `\n${inner}` : "";
  yield ["mark", list ? "[" : "{"];
  for (const key of list ? value.keys() : Object.keys(value).sort(byCodePoint)) {
    yield ["mark", separator];
    if (!list)
      yield* [
        ["key", quote(key)],
        ["mark", ": "],
      ];
    yield* pieces(value[key], inner);
    separator = broken ? `,\n${inner}` : ", ";
  }
  yield ["mark", (broken ? `\n${indent}` : "") + (list ? "]" : "}")];
}

function take(all, characters) {
  const taken = [];
  for (const [kind, text] of all) {
    taken.push([kind, text.slice(0, characters)]);
    characters -= text.length;
    if (characters < 0) return { taken, cut: true };
  }
  return { taken, cut: false };
}

const coloured = ({ taken, cut }) => [taken.map(([kind, text]) => h(`span.json-${kind}`, text)), cut && "…"];

/** The beginning of a noun, on one line. */
export const nounLine = (value) => h("code.noun", coloured(take(pieces(value), 160)));

/** A noun laid out in full, a part at a time. `place` names where it is shown, to remember how much was asked for. */
export function nounBlock(value, place) {
  const allowance = allowances.get(place) ?? FIRST_CHARACTERS;
  const part = take(pieces(value, ""), allowance);
  const onclick = () => {
    allowances.set(place, allowance * 4);
    redraw();
  };
  return h("pre.noun", coloured(part), part.cut && h("button.link", { onclick }, "Show more"));
}
