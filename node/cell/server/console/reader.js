// Reading one cell: as it is now, and as one commit left it.

import { get } from "./api.js";

export const STRETCH = 40; // commits drawn at once

export class Reader {
  #path;
  #signal;
  #sources = new Map();

  constructor(cell, signal) {
    this.#path = `cells/${cell}`;
    this.#signal = signal;
  }

  #get(part, query) {
    return get(this.#path + part, query, this.#signal);
  }

  inspect(at, states = true) {
    return this.#get("", { at, states });
  }

  record(particle) {
    return this.#get(`/records/${particle}`);
  }

  /** The commits up to and including `last`. */
  async stretch(last) {
    const first = Math.max(0, last - STRETCH + 1);
    const query = { after: first ? first - 1 : null, limit: last - first + 1, states: false };
    return (await this.#get("/history", query)).history;
  }

  /** All that is shown of `commit`, which left the cell as `view`, with the changes since the commit `from`. */
  async moment(commit, view, from) {
    const [{ changes }, code] = await Promise.all([
      this.#get("/diff", { from, to: commit.index }),
      this.#code(commit, view),
    ]);
    return { view, from, changes, ...code };
  }

  async #code(commit, view) {
    const fault = !view.waiting_at && commit.records.findLast(({ kind, line }) => kind === "fault" && line);
    // An invocation ends on the code that it began with, which an upgrade may since have replaced.
    const running = fault ? await this.inspect(commit.index - 1, false) : view;
    const { code, file } = running.waiting_at ?? running;
    if (!this.#sources.has(code)) this.#sources.set(code, (await this.record(code)).source);
    const mark = fault
      ? { ...fault, tone: "bad", words: "faulted at" }
      : view.waiting_at && { ...view.waiting_at, tone: "ask", words: "waiting at" };
    return { source: this.#sources.get(code), file, mark };
  }
}
