"""Children and schedules: a window holds, a cancel reaches the children, and each occurrence fires at most once."""

from contextlib import suppress
from unittest.mock import patch

import cell
from cell_engine.history import fold_outbox
from cell_engine.lookup import address_for
from cell_engine.rules import children, ticking
from cell_engine.turn import load
from simulation.registry import deed, move, on, plant

WINDOW, PARTS = 2, range(4)
BATCHES = ("a", "b")
# A part that is given null waits until it is cancelled.
PART = """
workflow;
undo { sleep(100) }
if event == null { receive { _ => 0 }; }
sleep(300);
if event == 1 { fail("odd") }
event
"""
BATCH = f"""
workflow;
spawn("part/spawned-" + ~key, 0);
child.all(map(range({len(PARTS)}), fn(n) {{ ["part/" + ~key + text(n), event[n]] }}), {{window: {WINDOW}}})
"""
PROGRAMS = {"part": PART, "batch": BATCH, "job": "workflow; 0"}

deed("timed call", "call(event.to, onward, {timeout: 400})", ["call"])


def deploy(world, chance, *names):
    for name in names:
        world.ask(chance, "deploy", None, source=PROGRAMS[name], name=name, allow=["child", "spawn", "sleep"])


@move(0.4)
def start_a_batch(world, chance):
    deploy(world, chance, "part", "batch")
    values = [chance.choice([0, 1, 2, None]) for _ in PARTS]
    world.ask(chance, "start", None, program="batch", key=chance.choice(BATCHES), value=values)


@move(0.3, rival=True)
def disturb_a_batch(world, chance):
    world.ask(chance, chance.choice(["cancel", "pause", "resume", "resume"]), f"batch/{chance.choice(BATCHES)}")


@move(0.3, rival=True)
def change_the_schedule(world, chance):
    command = chance.choice(["add", "add", "pause", "resume", "remove"])
    terms = {"cron": chance.choice(["0 */6 * * *", "@daily"]), "target": "job"} if command == "add" else {}
    deploy(world, chance, "job")
    world.ask(chance, f"{command}_schedule", None, name="s", **terms)


@on("calm")
def check_the_window(world):
    for key in BATCHES:
        parts = [load(address_for("local", f"part/{key}{n}"), world.store) for n in PARTS]
        assert sum(part.current is not None for part in parts) <= WINDOW, "more children run than the window allows"


@on("at rest")
def check_the_children(world, handles):
    node = cell.testing.Node(store=world.store, now=world.now)
    for key in BATCHES:
        with suppress(cell.NotFound):
            _check_batch(world, node, node.cell(f"batch/{key}"), key)


def _check_batch(world, node, batch, key):
    for command in (batch.resume, batch.cancel):
        with suppress(cell.Lifecycle):
            command()
        node.advance(10_000)
    view, parts = batch.inspect(), node.list(search=f"part/{key}")
    assert view.ending and all(part.ending for part in parts), "a child outlives its parent"
    if view.ending == "done":
        expected = {part.name: {"ok": part.state} if part.ending == "done" else {"error": "odd"} for part in parts}
        for number, result in zip(PARTS, view.state, strict=True):
            if (name := f"part/{key}{number}") in expected:
                assert result == expected[name], "a parent has the wrong results"
            else:  # The deploy of the children's program was lost.
                assert "there is no program" in result["error"], "a parent has the result of no child"
    world.seen[f"batch {view.ending}"] += 1


@on("at rest")
def check_the_schedule(world, handles):
    node = cell.testing.Node(store=world.store, now=world.now)
    node.advance()
    with suppress(cell.NotFound):
        commits = node.cell("schedule:s").history(limit=4096).history
        fired, due = [], None
        for record in (record for commit in commits for record in commit.records):
            if record.kind == "occurrence":
                assert due is not None and record.time >= due, "an occurrence fired twice"
                fired += [record.target] if record.target else []
            if record.kind in ("schedule", "occurrence", "unschedule"):
                due = record.get("next")
        assert due is None or due > node.now, "a schedule has stopped"
        assert set(fired) == {row.name for row in node.list(program="job")}, "an occurrence was lost"
        world.seen["occurrence"] += len(fired)


def open_the_window(turn, fill_window=fold_outbox.fill_window):
    if turn.cell.current:
        turn.cell.current.window_room += 1
    fill_window(turn)


plant("ignore the window", patch.object(fold_outbox, "fill_window", open_the_window), "window", [start_a_batch])
plant("leave the children running", patch.object(children, "cancel", lambda *_: None), "outlives", [start_a_batch])
plant("drop a tick", patch.object(ticking, "tick", lambda *_: None), "has stopped", [change_the_schedule])
