"""`redrive` of Python code that has ended. The testing node replays each round, so the records are checked too."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import pytest

import cell


class Bench:
    """A workflow and an actor that both run `body`. Their one step fails for the texts in `failing`."""

    def __init__(self, body, failing=(), store=None):
        self.body, self.failing, self.calls, self.app = body, set(failing), [], cell.App()

        @self.app.step
        def do(text: str) -> str:
            self.calls.append(text)
            if text in self.failing:
                raise cell.Failed(f"no {text}")
            return text

        @self.app.workflow
        async def flow(_: None):
            return await self.body(do)

        @self.app.actor
        @dataclass
        class Clerk:
            done: int = 0

            async def run(clerk) -> None:
                await self.body(do)
                clerk.done += 1

        self.node = cell.open(store, app=self.app) if store else cell.testing.Node(app=self.app)

    def redrive(self, handle, **options):
        with suppress(cell.Faulted):
            handle.redrive(**options)
        assert self.node.verify().ok
        return [(row.kind, row.half_done) for row in self.node.faults()]


def test_the_final_failure_is_asked_for_afresh_as_often_as_it_takes(store):
    async def body(do):
        cell.emit("begun")
        return [await do(f"pay {cell.uuid()} {cell.now()}"), *await asyncio.gather(do("pack"), do("ship"))]

    bench = Bench(body, ["ship"], store)
    with bench.node as node:
        run = node.start("flow", "1")
        with pytest.raises(cell.Faulted):
            run.result(30)
        assert node.faults()[0].next.startswith("cell redrive ")
        assert bench.redrive(run) == [("half-done", True)]
        bench.failing.clear()
        assert node.redrive(program="flow").done == 1
        assert run.result(30) == [bench.calls[0], "pack", "ship"]
        assert (sorted(bench.calls[1:]), node.faults()) == (["pack", "ship", "ship", "ship"], [])
        assert sum(record.kind == "emit" for commit in run.history().history for record in commit.records) == 1
        assert node.verify(app=bench.app).python.replayed == 1


def test_the_step_that_failed_takes_its_new_arguments():
    async def body(do, address="nowhere"):
        return [await do("pay"), await do(address)]

    bench = Bench(body, ["nowhere"])
    run = bench.node.start("flow", "1")
    bench.body = lambda do: body(do, "home")
    assert (bench.redrive(run), run.result(0), bench.calls) == ([], ["pay", "home"], ["pay", "nowhere", "home"])


def test_an_actor_goes_on_from_its_bug_with_the_event_that_it_received():
    async def body(do, key="typo"):
        await do("pay")
        cell.send("log", "paid")
        await do((await cell.receive({"op": "go"}))[key])

    bench = Bench(body)
    log, clerk = bench.node.create("~mem + 1", name="log"), bench.node.cell("Clerk/ann")
    clerk.submit({"method": "run"}, nonce="first")
    with suppress(cell.Faulted):
        clerk.submit({"op": "go", "to": "north"})
    assert bench.redrive(clerk) == [("bug", True)]
    bench.body = lambda do: body(do, "to")
    assert (bench.redrive(clerk), bench.calls, log.inspect().state) == ([], ["pay", "north"], 1)
    assert clerk.submit({"method": "run"}, nonce="first").state == {"done": 1}
    assert bench.node.verify(app=bench.app).python.replayed == 1


@pytest.mark.parametrize("name", ["flow/1", "Clerk/ann"])
def test_code_that_would_change_an_effect_runs_nothing_until_it_is_matched_loosely(name):
    async def body(do, payment="pay"):
        await do(payment)
        await do("ship")

    bench = Bench(body, ["ship"])
    with suppress(cell.Faulted):
        bench.node.start("flow", "1") if name == "flow/1" else bench.node.cell(name).submit({"method": "run"})
    bench.body, bench.failing, handle = lambda do: body(do, "pay again"), set(), bench.node.cell(name)
    assert (bench.redrive(handle), bench.calls) == ([("bug", True)], ["pay", "ship"])
    assert 'asks for do({"text":"pay again"}), where history has' in bench.node.faults()[0].reason
    assert (bench.redrive(handle, loose=True), bench.calls) == ([], ["pay", "ship", "ship"])


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_only_the_compensation_that_failed_is_tried_again(is_cancelled):
    async def body(do):
        await do("pay")
        try:
            await cell.receive(timeout=5)
        except (TimeoutError, asyncio.CancelledError):
            await do("release")
            await do("refund")
            raise

    bench = Bench(body, ["refund"])
    run = bench.node.start("flow", "1")
    with suppress(cell.Faulted):
        run.cancel() if is_cancelled else bench.node.advance(seconds=5)
    bench.failing.clear()
    assert (bench.redrive(run), bench.calls) == ([], ["pay", "release", "refund", "refund"])
    assert run.inspect().ending == ("cancelled" if is_cancelled else "failed")


@pytest.mark.parametrize("ending", ["cancel", "force", "time-out"])
def test_a_wait_that_was_cut_short_begins_again(ending):
    async def body(do):
        await do("pay")
        async with asyncio.timeout(60):
            return await cell.receive()

    bench = Bench(body)
    run = bench.node.start("flow", "1")
    bench.node.advance(seconds=60) if ending == "time-out" else run.cancel(force=ending == "force")
    assert (bench.redrive(run), run.inspect().status) == ([], "receiving")
    run.submit("signed")
    assert (run.result(0), bench.calls) == ("signed", ["pay"])
