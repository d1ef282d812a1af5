// A program's source, with one line marked.

import { h, redraw } from "../../screen.js";

const TOKEN =
  /(\/\/.*)|("(?:[^"\\]|\\.)*")|\b(let|rebind|fn|return|if|else|match|while|for|in|loop|break|continue|try|catch|initial|workflow|receive|undo|import)\b|\b(host(?:::\w+)?|emit|sleep|send|call|fail|reply|child|spawn|publish)(?=[(.])/;
const TOKEN_CLASSES = [null, "comment", "json-text", "keyword", "act"];
const COLOURED_CHARACTERS = 2000;

let reach = 300; // So many lines are shown on either side of the mark.

function coloured(line) {
  const parts = line.slice(0, COLOURED_CHARACTERS).split(TOKEN);
  const spans = parts.map((text, position) => {
    const name = TOKEN_CLASSES[position % TOKEN_CLASSES.length];
    return text && name ? h(`span.${name}`, text) : text || null;
  });
  return [spans, line.slice(COLOURED_CHARACTERS) || null];
}

/** `mark` is {line, column, tone, words}, or null. */
export function sourceView(source, mark) {
  const lines = source.trimEnd().split(/\r?\n/);
  const centre = mark?.line ?? 1;
  const first = Math.max(1, centre - reach);
  const shown = lines.slice(first - 1, centre + reach).map((text, offset) => {
    const marked = first + offset === mark?.line;
    const attributes = { "data-line": first + offset, "aria-current": marked && "step" };
    return h(`div.line${marked ? `.marked.${mark.tone}` : ""}`, attributes, h("code", coloured(text)));
  });
  const onclick = () => {
    reach *= 4;
    redraw();
  };
  return [shown, shown.length < lines.length && h("button.link", { onclick }, "Show more lines")];
}
