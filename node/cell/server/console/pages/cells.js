// All of the tenant's cells.

import { CellList } from "../cell-list.js";
import { empty } from "../parts.js";
import { h } from "../screen.js";

export function cellsPage(signal) {
  const list = new CellList(signal);
  const whenEmpty = () => empty("There are no cells yet", h("code", "cell create FILE"), " makes one.");
  return {
    title: () => "Cells",
    watches: [list.watch],
    moved: list.moved,
    view: () => [h("h1.unseen", "Cells"), list.view(whenEmpty())],
  };
}
