"""Python code that calls, starts and hears from other cells. The testing node replays it at every step."""

import asyncio
import time
from dataclasses import dataclass, field

import pytest

import cell

app = cell.App()


@dataclass
class Signed:
    by: str
    witness: str = ""


@app.actor
@dataclass
class Seats:
    held: list[str] = field(default_factory=list)

    async def hold(self, who: str, note: str = "") -> int:
        self.held.append(who)
        return len(self.held)

    async def release(self, who: str) -> None:
        if who == "stubborn":
            raise cell.Failed("the seat stays taken")
        await asyncio.sleep(1)
        self.held.remove(who)


@app.workflow
async def release(who: str) -> None:
    await cell.actor(Seats, "hall").release(who)


@app.workflow
async def book(way: str) -> None:
    seats, who = cell.actor(Seats, "hall"), cell.key()
    await seats.hold(who)
    try:
        await cell.receive(Signed, timeout=60)
    except (TimeoutError, asyncio.CancelledError):
        if way == "actor":
            await seats.release(who)
        elif way == "call":
            await cell.call("Seats/hall", {"method": "release", "arguments": {"who": who}})
        else:
            await cell.child(release, who, who)
        cell.publish("released")
        raise


@app.workflow
async def tell_everyone(note: str) -> int:
    count = await cell.actor(Seats, "hall").hold("ann", note)
    cell.send("log/sent", Signed("ann", note))
    await cell.call("log/called", Signed("ann", note))
    await cell.receive(Signed)
    return count


@app.workflow
async def start_others(arguments: list[str | int]) -> int:
    cell.spawn("double", "spawned", 1)
    return await cell.child(*arguments)


@pytest.fixture
def node():
    node = cell.testing.Node(app=app)
    node.deploy("event.by", "log")
    node.deploy("workflow; event * 2", "double")
    return node


@pytest.mark.parametrize("size", [1, 100_000])
def test_actor_calls_and_typed_events_survive_a_restart(tmp_path, size):
    with cell.open(tmp_path / "s", app=app) as node:
        node.deploy("event.by", "log")
        run = node.start(tell_everyone, "1", "x" * size)
        while run.inspect().status not in ("receiving", "stuck"):
            time.sleep(0.01)
    with cell.open(tmp_path / "s", app=app) as node:
        run = node.workflow(tell_everyone, "1")
        run.submit(Signed("ann"))
        assert run.result(10) == 1
        assert node.verify(app=app).ok
        assert node.cell("log/called").inspect().state == "ann"


@pytest.mark.parametrize("way", ["actor", "call", "child"])
@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_a_call_or_a_child_in_a_handler_compensates(node, way, ending):
    run = node.start(book, "ann", way)
    if ending == "cancelled":
        run.cancel()
    node.advance(minutes=2)
    assert run.inspect().ending == ending
    assert node.cell("Seats/hall").inspect().state == {"held": []}
    assert node.faults() == []


def test_a_compensating_call_that_fails_leaves_it_half_done(node):
    node.start(book, "stubborn", "actor")
    node.advance(minutes=2)
    assert [(fault.name, fault.kind) for fault in node.faults()] == [("book/stubborn", "half-done")]


def test_a_cancel_does_not_cut_a_compensating_call_short(node):
    run = node.start(book, "ann", "actor")
    node.advance(seconds=60)
    run.cancel()
    node.advance(seconds=1)
    assert (run.inspect().progress, run.inspect().ending) == ("released", "failed")
    assert node.faults() == []


@pytest.mark.parametrize("arguments", [["double", "a", 4], ["double/a", 4]])
def test_a_child_in_rune_is_named_with_its_key_or_beside_it(node, arguments):
    assert node.execute(start_others, "1", arguments) == 8
    assert [node.cell(f"double/{key}").result() for key in ("a", "spawned")] == [8, 2]


def test_a_child_with_too_few_arguments_says_what_it_takes(node):
    assert "take a workflow, a key and a value" in node.start(start_others, "1", ["double"]).inspect().fault


def test_a_schedule_takes_a_workflow_and_checks_its_value(node):
    with pytest.raises(cell.Invalid, match="the argument `note` of `tell_everyone`"):
        node.schedule("nightly", "0 2 * * *", tell_everyone, 7)
    node.schedule("nightly", "0 2 * * *", tell_everyone, "good night")
    node.advance(days=2)
    assert node.cell("Seats/hall").inspect().state == {"held": ["ann", "ann"]}


def test_a_malformed_event_names_a_way_out_that_works():
    app, is_mended = cell.App(), False

    @app.workflow
    async def contract(_: None) -> str:
        while True:
            try:
                return (await cell.receive(Signed)).by
            except cell.Invalid:
                if not is_mended:
                    raise

    run = cell.testing.Node(app=app).start(contract, "1", None)
    run.submit({"type": "Signed", "bye": "ann"})
    run.submit(Signed("bob"))
    assert "`Signed` does not fit" in run.inspect().fault and "catch `cell.Invalid`" in run.inspect().fault
    is_mended = True
    run.redrive()
    assert run.result() == "bob"


@pytest.mark.parametrize("note", ["", "x" * 100_000], ids=["small", "large"])
def test_a_worker_with_an_older_class_keeps_the_fields_that_it_lacks(tmp_path, note):
    newer = cell.App()

    @newer.actor(name="Seats")
    @dataclass
    class NotedSeats:
        held: list[str] = field(default_factory=list)
        notes: list[str] = field(default_factory=list)

        async def hold(self, who: str, note: str = "") -> int:
            self.held.append(who)
            self.notes.append(note)
            return len(self.held)

    for who, release, kind in [("ann", newer, NotedSeats), ("bob", app, Seats), ("cy", newer, NotedSeats)]:
        with cell.open(tmp_path / "bbg", app=release) as node:
            node.actor(kind, "hall", timeout=30).hold(who, note + who)
            state = node.cell("Seats/hall").inspect().state
    assert state == {"held": ["ann", "bob", "cy"], "notes": [note + "ann", note + "cy"]}
