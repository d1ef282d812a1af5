// Data that is kept fresh without burdening a server that is already in trouble.

import { redraw } from "./screen.js";

const SHORTEST_REST_MS = 300;
const REST_PER_WORK = 4;
const RETRY_MS = 3000;
const BEHIND_MS = 3000;

/** Runs `load(signal)` one at a time, and rests in proportion to how long that takes. `signal` ends it for good. */
export class Watch {
  error = null;
  #load;
  #signal;
  #running = null; // The AbortController of the load that is under way.
  #timer = null;
  #isWanted = false;
  #staleSince = null;
  #restedAt = 0;
  #lastDuration = 0;

  constructor(load, signal) {
    this.#load = load;
    this.#signal = signal;
  }

  /** Whether what is shown has been waiting for a reload for long enough that the operator should know. */
  get isBehind() {
    return this.#staleSince !== null && performance.now() - this.#staleSince > BEHIND_MS;
  }

  /** For what the operator asked for. A load that is under way is abandoned, since its answer is out of date. */
  now() {
    this.#running?.abort();
    this.#run();
  }

  /** For what the stream announced. */
  soon() {
    this.#isWanted = true;
    this.#staleSince ??= performance.now();
    if (!this.#running) this.#timer ??= setTimeout(() => this.#run(), this.#restedAt - performance.now());
  }

  async #run() {
    clearTimeout(this.#timer);
    this.#timer = null;
    if (this.#signal.aborted) return;
    this.#running = new AbortController();
    this.#isWanted = false;
    const started = performance.now();
    this.#staleSince ??= started;
    const signal = AbortSignal.any([this.#signal, this.#running.signal]);
    const error = await this.#load(signal).then(
      () => null,
      (error) => error,
    );
    if (signal.aborted) return;
    this.error = error;
    this.#running = this.#staleSince = null;
    this.#restedAt = performance.now() + (error ? RETRY_MS : this.#restAfter(performance.now() - started));
    if (this.#isWanted || error) this.soon();
    redraw();
  }

  /** One slow load may have met a stall that is now over, so it takes two in a row to make the rest long. */
  #restAfter(duration) {
    const usual = Math.min(duration, this.#lastDuration);
    this.#lastDuration = duration;
    return Math.max(SHORTEST_REST_MS, usual * REST_PER_WORK);
  }
}
