// Data that is kept fresh without burdening a server that is already in trouble.

import { get } from "./api.js";
import { redraw } from "./screen.js";

const SHORTEST_REST_MS = 300;
const REST_PER_WORK = 4;
const RETRY_MS = 3000;
const ROWS = 50;
const SCAN = 1000;

/** Runs `load` one at a time, and rests in proportion to how long it took. `signal` ends it. */
export class Watch {
  error = null;
  #load;
  #signal;
  #busy = false;
  #due = null;
  #restedAt = 0;
  #timer;

  constructor(load, signal) {
    this.#load = load;
    this.#signal = signal;
  }

  /** For what the operator asked for. */
  now() {
    this.#runAt(0);
  }

  /** For what the stream announced. */
  soon() {
    this.#runAt(Infinity);
  }

  #runAt(latest) {
    this.#due = Math.min(this.#due ?? Infinity, latest);
    if (this.#busy) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#run(), Math.min(this.#due, this.#restedAt) - performance.now());
  }

  async #run() {
    if (this.#signal.aborted) return;
    const started = performance.now();
    [this.#busy, this.#due] = [true, null];
    this.error = await this.#load().then(
      () => null,
      (error) => error,
    );
    const rest = Math.max(this.error ? RETRY_MS : SHORTEST_REST_MS, (performance.now() - started) * REST_PER_WORK);
    [this.#busy, this.#restedAt] = [false, performance.now() + rest];
    redraw();
    if (this.#due !== null || this.error) this.soon();
  }
}

/** The first rows of `cells` or `operations` that pass `query` and `keep`. It reads only as many pages as that takes. */
export class Listing extends Watch {
  rows = [];
  loaded = false;
  found = 0;
  exhausted = false; // `found` is all that there are
  #wanted = ROWS;

  constructor(resource, query, signal, keep = () => true) {
    super(() => this.#scan(resource, query, signal, keep), signal);
  }

  get more() {
    return this.found > this.rows.length;
  }

  showMore() {
    this.#wanted *= 2;
    this.now();
  }

  has(cell) {
    return this.rows.some((row) => row.cell === cell);
  }

  async #scan(resource, query, signal, keep) {
    let [found, after] = [[], null];
    do {
      const page = await get(resource, { ...query, after, limit: SCAN }, signal);
      found = found.concat(page[resource].filter(keep));
      after = page.next;
      if (!this.loaded) this.#offer(found); // the first time, rows show as they are found
    } while (after && found.length <= this.#wanted);
    [this.loaded, this.exhausted] = [true, !after];
    this.#offer(found);
  }

  /** A row that is on show keeps its place, however many have since come before it. */
  #offer(found) {
    const identity = (row) => row.operation ?? row.cell;
    const shown = new Set(this.rows.map(identity));
    this.rows = found.toSorted((a, b) => shown.has(identity(b)) - shown.has(identity(a))).slice(0, this.#wanted);
    this.found = found.length;
    redraw();
  }
}
