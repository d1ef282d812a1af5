// Reading one cell: as it is now, and as one commit left it.

import { get } from "../../api.js";
import { count } from "../../parts.js";

export const STRETCH = 40; // So many commits are drawn at once.

const COMMITS_A_REQUEST = 250;

const sources = new Map();

/**
 * The file that a mark is in. A stored text holds a program's imports too, each under a line with its name.
 * A view's mark names its file, while a record's counts lines through the whole text.
 */
function markedFile(stored, file, mark) {
  const [own, ...imported] = stored.split("\n\r// file: ");
  let [found, linesBefore] = [{ source: own, file, mark }, own.split("\n").length];
  for (const text of imported) {
    const [name, ...lines] = text.split("\n");
    const line = mark?.file ? mark.line : mark?.line - linesBefore - 1;
    const isHere = mark?.file ? file === name || file.endsWith(`/${name}`) : line > 0;
    if (isHere) found = { source: lines.join("\n"), file: name, mark: { ...mark, line } };
    if (isHere && file === name) break;
    linesBefore += lines.length + 1;
  }
  return found;
}

/** The index that `typed` spells. It throws unless the cell, whose latest commit is `head`, has that commit. */
export function readIndex(typed, head) {
  const digits = typed.replaceAll(",", "");
  if (/^\d+$/.test(digits) && Number(digits) <= head) return Number(digits);
  throw new Error(`There is no commit ${typed}. This cell's history runs from 0 to ${count(head)}.`);
}

export class Reader {
  #path;
  #signal;

  /** `cell` is an id or a name, quoted as in an address. */
  constructor(cell, signal) {
    this.#path = `cells/${cell}`;
    this.#signal = signal;
  }

  #get(part, query) {
    return get(this.#path + part, query, this.#signal);
  }

  present() {
    return this.#get("", { states: false });
  }

  /** Some of the commits that follow the one at `index`. With null, it is the birth alone. */
  async after(index) {
    const limit = index === null ? 1 : COMMITS_A_REQUEST;
    return (await this.#get("/history", { after: index, limit, states: false })).history;
  }

  record(particle) {
    return this.#get(`/records/${particle}`);
  }

  changes(path, before, limit) {
    return this.#get("/changes", { path: JSON.stringify(path), before, limit });
  }

  /** The commits up to and including `last`. */
  async stretch(last, length = STRETCH) {
    const first = Math.max(0, last - length + 1);
    const query = { after: first ? first - 1 : null, limit: last - first + 1, states: false };
    return (await this.#get("/history", query)).history;
  }

  /** The record of the event that the cell is running. */
  async currentEvent(cell) {
    const [commit] = await this.stretch(cell.admitted_at, 1);
    return commit.records.find(({ id }) => id === cell.event);
  }

  /** All that is shown of `commit`, with the changes since the commit that `since` spells, or the one before. */
  async moment(commit, since, head) {
    const view = await this.#get("", { at: commit.index });
    const [comparison, code] = await Promise.all([this.#compare(commit, since, head), this.#code(commit, view)]);
    return { commit, since, view, ...comparison, ...code };
  }

  async #compare(commit, since, head) {
    let from = Math.max(0, commit.index - 1);
    try {
      if (since) from = readIndex(since, head);
    } catch (comparisonError) {
      return { from, changes: [], comparisonError };
    }
    return { from, changes: (await this.#get("/diff", { from, to: commit.index })).changes };
  }

  async #code(commit, view) {
    const isStuck = view.status === "stuck";
    const hasStopped = isStuck || !view.waiting_at;
    const fault = hasStopped && commit.records.findLast(({ kind, line }) => kind === "fault" && line);
    // An invocation ends on the code that it began with, which an upgrade may since have replaced.
    const running = fault && !isStuck ? await this.#get("", { at: commit.index - 1, states: false }) : view;
    const { code, file } = running.waiting_at ?? running;
    // Python code is not stored, so it has a file and a line, and no source.
    if (code && !sources.has(code)) sources.set(code, (await this.record(code)).source);
    const mark = fault
      ? { ...fault, tone: "bad", words: "faulted at" }
      : view.waiting_at && { ...view.waiting_at, tone: "ask", words: isStuck ? "last waited at" : "waiting at" };
    if (!code) return { source: null, file: fault?.file ?? file, mark };
    // A wait names the file that it is in, which may be an import. A fault counts its line from the program's own.
    return markedFile(sources.get(code), fault ? running.file : file, mark);
  }
}
