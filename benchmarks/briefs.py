"""Time a realistic brief: 200 turns given as JSON, 20 tools, a search of real memory."""

import argparse
import json
import random
import statistics
import tempfile
import time

import cell
from cell_agent import Memory, briefs

WORDS = (  # noqa: SIM905
    "the a of to and in is that for with deploy rollback invoice customer latency cache schema release queue retry "
    "payment branch review test failure timeout index backup region quota token report budget owner service"
).split()
chance = random.Random(0)


def prose(words):
    return " ".join(chance.choices(WORDS, k=words)).capitalize() + "."


def exchange(number):
    call = {"id": f"call_{number}", "name": f"tool_{number % 20}", "arguments": {"path": f"src/{number}.py"}}
    return [
        {"role": "user", "content": f"{prose(25)} Write to ops{number}@example.com."},
        {"role": "assistant", "content": prose(10), "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps({"lines": [prose(12) for _ in range(5)]})},
        {"role": "assistant", "content": prose(60)},
    ]


def tool(number):
    properties = {name: {"type": "string", "description": prose(8)} for name in ("path", "query", "mode")}
    return briefs.Tool(f"tool_{number}", prose(20), {"type": "object", "properties": properties, "required": ["path"]})


def spread(times):
    return f"p50 {statistics.median(times) * 1000:.1f} ms, p95 {statistics.quantiles(times, n=20)[-1] * 1000:.1f} ms"


def measure(memory, total, rules, rounds):
    builder = briefs.BriefBuilder().budget(briefs.TokenBudget(total, 1024))
    builder.governance(*rules)
    catalogue = briefs.ToolCatalogue(map(tool, range(20)))
    prompt = briefs.SystemPrompt(prose(200))
    for source in (prompt, catalogue, briefs.Recall(memory), briefs.History(), briefs.UserMessage()):
        builder.source(source)
    history = [turn for number in range(50) for turn in exchange(number)]
    wall, processor = [], []
    for _ in range(rounds):
        context = {"message": prose(12), "history": history}
        started, used = time.perf_counter(), time.process_time()
        receipt = builder.build(context).receipt
        wall.append(time.perf_counter() - started)
        processor.append(time.process_time() - used)
        assert not receipt.failures, receipt.failures
    print(
        f"budget {total}, {len(rules)} rules: wall {spread(wall)}; CPU {spread(processor)}; "
        f"{len(receipt.kept)} items kept, {len(receipt.dropped)} dropped"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, cell.open(f"{folder}/store") as node:
        memory = Memory(node)
        for _ in range(options.notes):
            memory.notes.add(content=prose(25))
        for total in (8000, 128_000):
            for rules in ([], [briefs.Redact("email", r"\b\w+@[\w.]+\w")]):
                measure(memory, total, rules, options.rounds)


if __name__ == "__main__":
    main()
