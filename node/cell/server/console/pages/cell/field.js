// Finding when one field of the state changed. The field is in the address.

import { address, amend, linkWith } from "../../address.js";
import { fieldLine } from "../../noun.js";
import { count, dated, problem } from "../../parts.js";
import { h, redraw } from "../../screen.js";
import { panel } from "./panels.js";
import { readPath, spellPath } from "./paths.js";

const CHANGES_AT_ONCE = 20;

/** A search may read the whole history, so it runs when it is asked for, and does not follow new commits. */
export class FieldSearch {
  #makeReader;
  #search = null;

  constructor(makeReader) {
    this.#makeReader = makeReader;
  }

  /** Starts a search if the address names another field than before. */
  follow() {
    const typed = address.query.field;
    if (typed === this.#search?.typed) return;
    this.#search = typed ? { typed, changes: [], before: null } : null;
    if (typed) this.#findMore(this.#search);
  }

  async #findMore(search) {
    const wanted = search.changes.length + CHANGES_AT_ONCE;
    Object.assign(search, { isBusy: true, error: null });
    try {
      search.path = readPath(search.typed);
      do {
        redraw();
        const page = await this.#makeReader().changes(search.path, search.before, wanted - search.changes.length);
        search.changes.push(...page.changes);
        search.before = page.next;
      } while (search === this.#search && search.before !== null && search.changes.length < wanted);
    } catch (error) {
      search.error = error;
    }
    search.isBusy = false;
    redraw();
  }

  view() {
    const onsubmit = (event) => {
      event.preventDefault();
      this.#search = null;
      amend({ field: event.target.elements.field.value.trim() });
    };
    const input = h("input", {
      name: "field",
      "aria-label": "Field",
      placeholder: 'orders["A-1"].status',
      value: address.query.field ?? "",
      autocomplete: "off",
      autocapitalize: "off",
    });
    const form = h("form", { onsubmit }, input, h("button", "Find"));
    return panel("field", [h("h2", "When a field changed"), form], this.#search && this.#results(this.#search));
  }

  #results(search) {
    const { path, changes, before, isBusy, error } = search;
    const isNever = !isBusy && !error && !changes.length;
    return h(
      "div.found",
      changes.map(change),
      problem(error),
      isBusy && h("p.quiet", before === null ? "Searching…" : `Searching before commit ${count(before)}…`),
      isNever && h("p.quiet", `No state of this cell has had ${spellPath(path)}.`),
      !isBusy && before !== null && h("button.link", { onclick: () => this.#findMore(search) }, "Find older changes"),
    );
  }
}

function change(found) {
  const isRemoved = !("value" in found || "large_value" in found);
  return h(
    "a",
    { href: linkWith({ since: null }, [...address.path.slice(0, 2), found.index]) },
    h("b", `Commit ${count(found.index)}`),
    dated(found.at),
    h("span.summary", isRemoved ? "removed" : fieldLine(found, "value")),
  );
}
