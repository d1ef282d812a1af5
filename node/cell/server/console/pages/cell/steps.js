// A workflow's history, retold as the steps that it took. Rune and Python programs make the same records.
//
// A step has the `record` that began it, with its commit's `index` and time `at`. One that is an operation also has
// `end`, which is null while it is open, and else `{at, words, tone, record}`.

const TOLD = new Set([
  ...["event", "send", "progress", "emit", "result", "fault", "migration_fault"],
  ...["cancel_request", "cancel", "undone", "redrive", "resumption", "lifecycle"],
]);

export class Steps {
  all = [];
  lastIndex = null;
  #operations = new Map();
  #open = new Set();
  #events = new Map();

  /** Commits must come in order, each once. */
  add({ index, at, records }) {
    for (const record of records) this.#note(record, index, at);
    this.lastIndex = index;
  }

  #note(record, index, at) {
    const step = { record, index, at };
    const operation = this.#operations.get(record.operation);
    const end = (which, words, tone, by = null) => {
      if (!which) return;
      which.end = { at, words, tone, record: by };
      this.#open.delete(which);
    };
    const giveUp = (which) => this.#open.has(which) && end(which, "given up", "plain");
    if (TOLD.has(record.kind) && record.lifecycle !== "retired") this.all.push(step);
    switch (record.kind) {
      case "event":
        step.isStart = this.#events.size === 0;
        return this.#events.set(record.id, record);
      case "operation":
        this.all.push(Object.assign(step, { end: null, attempts: 0, approver: null }));
        this.#open.add(step);
        return this.#operations.set(record.id, step);
      case "attempt":
        return operation && (operation.attempts = record.number);
      case "approval":
        return operation && (operation.approver = record.by);
      case "outcome":
        return end(operation, "done", "good", record);
      case "reception":
        return end(operation, "done", "good", this.#events.get(record.event));
      case "denial":
        return end(operation, "not granted", "bad");
      case "failure": // A message that bounces has a record of this kind too.
        return operation ? end(operation, "failed", "bad", record) : this.all.push(step);
      case "round":
        return record.withdrawn.map((id) => this.#operations.get(id)).forEach(giveUp);
      case "result":
      case "cancel":
        return [...this.#open].forEach(giveUp);
    }
  }
}
