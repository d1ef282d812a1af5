// The way to a field of a state: as a list of keys and positions, and as rune spells it.

import { quote } from "../../noun.js";

const STEP = /\[(?<position>\d+)\]|\[(?<quoted>"(?:[^"\\]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*")\]|\.?(?<key>[^.[\]]+)/gy;

const spellStep = (step) =>
  typeof step === "number" ? `[${step}]` : /^[a-z_]\w*$/i.test(step) ? `.${step}` : `[${quote(step)}]`;

export const spellPath = (path) => `~mem${path.map(spellStep).join("")}`;

export function readPath(typed) {
  const text = typed.trim().replace(/^~mem/, "");
  const steps = [...text.matchAll(STEP)];
  if (steps.map(([step]) => step).join("") !== text) {
    throw new Error('That is not a field. Write it as in total, items[0] or orders["A-1"].status.');
  }
  return steps.map(({ groups }) => groups.key ?? JSON.parse(groups.position ?? groups.quoted));
}
