"""Agent memory: how much it finds, and how quickly.

    python benchmarks/memory.py recall LOCOMO.jsonl [--embedder Xenova/all-MiniLM-L6-v2]
    python benchmarks/memory.py speed [--notes 100000] [--owners 10000] [--cpu] [--store postgresql://…]

The file has one conversation a line: {"turns": [{"id", "session", "date", "speaker", "text"}],
"questions": [{"question", "evidence": [turn ids]}]}. Each command prints JSON.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from itertools import accumulate, groupby

import cell
from cell_agent import Memory

VOCABULARY = [f"w{rank}" for rank in range(30_000)]
ZIPF = [*accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1))]


def recalls(memory, conversation):
    """For each question, the share of its evidence among the first ten results."""
    trajectory, ids = memory.trajectories.add(title="conversation"), {}
    for _, turns in groupby(conversation["turns"], lambda turn: turn["session"]):
        scope = memory.scopes.add(trajectory_id=trajectory.id)
        for turn in turns:
            said = {"content": turn["text"], "name": turn["speaker"], "created_at": turn["date"]}
            ids[memory.turns.add(scope_id=scope.id, role="user", **said).id] = turn["id"]
    for question in conversation["questions"]:
        found, evidence = {ids[row.id] for row in memory.search(question["question"], 10)}, {*question["evidence"]}
        yield len(found & evidence) / len(evidence)


def recall(store, options):
    each = []
    with open(options.file, encoding="utf-8") as lines:
        for number, line in enumerate(lines):
            with cell.open(store, tenant=f"conversation-{number}") as node:
                each.append([*recalls(Memory(node, embedder=options.embedder), json.loads(line))])
    shares = [share for conversation in each for share in conversation]
    return {
        "questions": len(shares),
        "recall_at_10": round(statistics.mean(shares), 3),
        "by_conversation": [round(statistics.mean(conversation), 3) for conversation in each],
    }


def spread(times):
    times = sorted(times)
    return {"p50_ms": times[len(times) // 2], "p95_ms": times[len(times) * 95 // 100], "most_ms": times[-1]}


def speed(store, options):
    chance = random.Random(1)

    def milliseconds(work):
        clock = time.process_time if options.cpu else time.perf_counter
        started = clock()
        work()
        return round((clock() - started) * 1000, 2)

    def text(least, most):
        return " ".join(chance.choices(VOCABULARY, cum_weights=ZIPF, k=chance.randint(least, most)))

    def owner():
        """With owners, a tenth of the notes are still shared, and every search finds those too."""
        return {"user_id": f"user-{chance.randrange(options.owners)}"} if options.owners else {}

    def note():
        return {"content": text(10, 40), **(owner() if chance.random() < 0.9 else {})}

    def add():
        return milliseconds(lambda: memory.notes.add(**note()))

    def search():
        return milliseconds(lambda: memory.search(text(2, 8), **owner()))

    with cell.open(store) as node:
        memory = Memory(node, embedder=options.embedder)
        memory.add_notes(note() for _ in range(100))
        report = {"add_to_100": spread(add() for _ in range(200))}
        rest = [note() for _ in range(options.notes - 300)]
        report["fill_ms"] = milliseconds(lambda: memory.add_notes(rest))
        report["first_search_ms"] = search()
        report["add_to_all"] = spread(add() for _ in range(200))
        report["search"] = spread(search() for _ in range(1000))
        report["search_after_each_add"] = spread((add(), search())[1] for _ in range(1000))
        memory = Memory(node, embedder=options.embedder)
        report["first_search_once_indexed_ms"] = search()
        if options.owners:
            report["forget_ms"] = milliseconds(lambda: memory.forget(**owner()))
            report["first_search_after_forget_ms"] = search()
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["recall", "speed"])
    parser.add_argument("file", nargs="?")
    parser.add_argument("--embedder")
    parser.add_argument("--notes", type=int, default=100_000)
    parser.add_argument("--owners", type=int, default=0)
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a busy machine")
    parser.add_argument("--store", help="an empty one; by default a temporary directory")
    options = parser.parse_args()
    if options.what == "recall" and not options.file:
        parser.error("recall needs a file of conversations")
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({"recall": recall, "speed": speed}[options.what](options.store or scratch, options)))


if __name__ == "__main__":
    main()
