"""Large inputs. Their cost may grow, but no faster than they do."""

import json
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cell
from commands import timed_command
from drivers.cell_threads import COUNTER
from harness import Figures, Job, expect, timed

RECORD_BYTES = 100


def event(job: Job) -> Figures:
    """An event of `job.size` bytes of JSON, which becomes the state."""
    records: list[Any] = [
        {"id": number, "tags": ["new", "paid"], "note": f"order {number:044}"}
        for number in range(job.size // RECORD_BYTES)
    ]
    text = "".join(f"{number:9} " for number in range(job.size // 10))
    file = Path(job.directory, "event.json")
    file.write_text(json.dumps(records))
    with cell.open(job.store) as node:
        of_text, of_records, _ = (node.create("event", name=name) for name in ("text", "records", "file"))
        view, text_ms = timed(of_text.submit, text)
        expect(view.state, text)
        _, records_ms = timed(of_records.submit, records)
    with cell.open(job.store) as node:
        state, read_ms = timed(lambda: node.cell("records").inspect().state)
        expect(state, records)
    answer, command_ms = timed_command(job, "submit", "file", f"@{file}")
    expect(answer["state"], records)
    return {"text_ms": text_ms, "records_ms": records_ms, "read_ms": read_ms, "command_ms": command_ms}


def program(job: Job) -> Figures:
    """`job.size` lines: functions of four lines, and a line that calls each."""
    numbers = range(job.size // 5)
    functions = [f"fn step{n}(x) {{\n  let y = x + {n};\n  if y < 0 {{ 0 }} else {{ y }}\n}}" for n in numbers]
    calls = [f"rebind total = step{n}(total);" for n in numbers]
    file = Path(job.directory, "long.rune")
    file.write_text("\n".join([*functions, "let total = ~mem;", *calls, "total"]))
    _, create_ms = timed_command(job, "create", str(file), "--name", "long")
    view, submit_ms = timed_command(job, "submit", "long", "null")
    expect(view["state"], sum(numbers))
    return {"create_ms": create_ms, "submit_ms": submit_ms}


def inbox(job: Job) -> Figures:
    with cell.open(job.store) as node:
        gate = node.create("~mem + (if event == 0 { host(0) } else { event })", allow=["host"])
        taken = gate.take(gate.submit(0).operation)
        view, fill_ms = timed(gate.submit_many, repeat(1, job.size))
        expect(view.queued, job.size)
        view, drain_ms = timed(gate.outcome, taken.operation, taken.attempt, 0)
        expect((view.queued, view.state), (0, job.size))
    return {"fill_ms": fill_ms, "drain_ms": drain_ms}


def listing(job: Job) -> Figures:
    listed, list_ms = timed_command(job, "list")
    expect(sum(row["status"] == "sleeping" for row in listed["cells"]), job.size)
    faulted, faulted_ms = timed_command(job, "list", "--faulted")
    expect(faulted["cells"], [])
    pending, pending_ms = timed_command(job, "pending", "--act", "sleep")
    expect(len(pending["operations"]), job.size)
    return {"list_ms": list_ms, "faulted_ms": faulted_ms, "pending_ms": pending_ms}


def upkeep(job: Job) -> Figures:
    """The commands that go through a whole history, on a copy of it."""
    with TemporaryDirectory() as scratch:
        with cell.open(job.store) as node:
            node.export(f"{scratch}/bundle")
        with cell.open(f"{scratch}/copy") as node:
            _, import_ms = timed(node.import_, f"{scratch}/bundle")
            counter = node.cell("counter")
            expect(counter.inspect().state, job.size)
            shown, show_ms = timed(counter.show, counter.inspect(at=1).head.commit)
            expect(shown["index"], 1)
            cell.check(COUNTER)  # loading the parser is no part of the replay
            rehearsal, rehearse_ms = timed(counter.upgrade, f"0 + {COUNTER}", dry_run=True)
            expect(rehearsal.differences, [])
            counter.retire()
            _, purge_ms = timed(counter.purge)
            expect(node.list(), [])
    return {"import_ms": import_ms, "show_ms": show_ms, "rehearse_ms": rehearse_ms, "purge_ms": purge_ms}
