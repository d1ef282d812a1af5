// How a set of cells divides up by status, as a bar with a legend.

import { TONES, count } from "./parts.js";
import { h, svg } from "./screen.js";

const THINNEST_PERCENT = 0.6; // One stuck cell among a million still shows.

/** Each cell once. A workflow that has ended is idle, and goes by its ending. */
function partsOf({ statuses, endings }) {
  const ended = Object.values(endings).reduce((sum, number) => sum + number, 0);
  const all = { ...endings, ...statuses, idle: (statuses.idle ?? 0) - ended };
  return Object.entries(all).filter(([, number]) => number > 0);
}

export function bar(counts) {
  const parts = partsOf(counts);
  let x = 0;
  const pieces = parts.map(([word, number]) => {
    const width = Math.max(THINNEST_PERCENT, (100 * number) / counts.cells);
    x += width;
    return svg(`rect.${TONES[word]}`, { x: x - width, width, height: 1 });
  });
  const words = parts.map(([word, number]) => `${count(number)} ${word}`).join(", ");
  const frame = { viewBox: `0 0 ${x || 1} 1`, preserveAspectRatio: "none", role: "img", "aria-label": words };
  return svg("svg.shares", frame, pieces);
}

/** `linkFor(word)` gives the address of the cells that have a status. */
export function shares(counts, linkFor) {
  const entry = ([word, number]) =>
    h(`a.badge.${TONES[word]}`, { key: word, href: linkFor(word) }, `${count(number)} ${word.replace("-", " ")}`);
  return h("div.spread", bar(counts), h("p.legend", partsOf(counts).map(entry)));
}
