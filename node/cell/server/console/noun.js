// Nouns, kept exact. A number that JavaScript would spell differently (2^200, 1.0) stays as its source text.

import { escaped, h, redraw } from "./screen.js";

const LINE_WIDTH = 44;
const FIRST_CHARACTERS = 4000;
const INVISIBLE = /[\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

const allowances = new Map();
const sortedKeys = new WeakMap();

export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );

export const quote = (text) => JSON.stringify(text).replace(INVISIBLE, escaped);

// JavaScript puts keys such as "10" first, and compares by UTF-16 unit.
function byCodePoint(a, b) {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  return (a.codePointAt(at) ?? -1) - (b.codePointAt(at) ?? -1);
}

function keysOf(map) {
  if (!sortedKeys.has(map)) sortedKeys.set(map, Object.keys(map).sort(byCodePoint));
  return sortedKeys.get(map);
}

export const size = ({ bytes }) => (bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${Math.round(bytes / 1e6)} MB`);

const isContainer = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON(value);

/** The JSON of a noun as [kind, text] pieces, made only as far as they are read. With no `indent`, on one line. */
function* pieces(value, indent) {
  if (typeof value === "string") return yield ["text", value];
  if (!isContainer(value)) return yield ["atom", JSON.stringify(value)];
  const list = Array.isArray(value);
  const broken = indent !== undefined && take(pieces(value), Math.max(2, LINE_WIDTH - indent.length)).cut;
  const inner = broken ? `${indent}  ` : undefined;
  let separator = broken ? `\n${inner}` : "";
  yield ["mark", list ? "[" : "{"];
  for (const key of list ? value.keys() : keysOf(value)) {
    yield ["mark", separator];
    if (!list) {
      yield ["key", key];
      yield ["mark", ": "];
    }
    yield* pieces(value[key], inner);
    separator = broken ? `,\n${inner}` : ", ";
  }
  yield ["mark", (broken ? `\n${indent}` : "") + (list ? "]" : "}")];
}

function take(all, characters) {
  const taken = [];
  for (const [kind, piece] of all) {
    // A text may be megabytes long, so it is cut before it is quoted.
    const text = kind === "text" || kind === "key" ? quote(piece.slice(0, characters)) : piece;
    taken.push([kind, text.slice(0, characters)]);
    characters -= text.length;
    if (characters < 0) return { taken, cut: true };
  }
  return { taken, cut: false };
}

const coloured = ({ taken, cut }) => [taken.map(([kind, text]) => h(`span.json-${kind}`, text)), cut && "…"];

/** The beginning of a noun, on one line. */
const nounLine = (value) => h("code.noun", coloured(take(pieces(value), 160)));

/** A noun laid out in full, a part at a time. `place` names where it is shown, to remember how much was asked for. */
export function nounBlock(value, place) {
  const allowance = allowances.get(place) ?? FIRST_CHARACTERS;
  const part = take(pieces(value, ""), allowance);
  const onclick = () => {
    allowances.set(place, allowance * 4);
    redraw();
  };
  const more = part.cut && h("button.link", { type: "button", onclick }, "This is only the beginning. Show more");
  return h("pre.noun", coloured(part), more);
}

// Where an answer has no room for a noun, it has `large_NAME`, with the size, in place of `NAME`. So pages draw the
// fields of an answer with these two.

export const fieldLine = (answer, name) =>
  name in answer ? nounLine(answer[name]) : h("span.quiet", size(answer[`large_${name}`]));

export const fieldBlock = (answer, name, place) =>
  name in answer
    ? nounBlock(answer[name], place)
    : h("p.quiet", `${size(answer[`large_${name}`])}, which is too large to show here.`);
