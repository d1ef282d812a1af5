"""Python programs where they meet other features: several workers, calls, retries and redrives."""

import asyncio
from dataclasses import dataclass

import pytest

import cell
from cell.stores.memory import MemoryStore


@dataclass
class Paid:
    amount: int
    note: str


@pytest.mark.parametrize("note", ["short", "long " * 1000], ids=["small", "large"])
def test_a_workflow_that_has_called_an_actor_or_sent_a_typed_event_survives_a_restart(note):
    app, store = cell.App(), MemoryStore()

    @app.actor
    @dataclass
    class Ledger:
        async def add(self, note: str) -> int:
            return len(note)

    @app.workflow
    async def pay(note: str) -> int:
        length = await cell.actor(Ledger, "main").add(note)
        cell.send("log/a", Paid(length, note))
        await cell.call("log/a", Paid(length, note))
        return (await cell.receive(Paid)).amount + length

    node = cell.testing.Node(app=app, store=store)
    node.deploy("~mem + 1", name="log")
    node.start(pay, "1", note)
    node = cell.testing.Node(app=app, store=store)
    run = node.workflow(pay, "1")
    run.submit_many([Paid(1, note)])
    assert run.result() == len(note) + 1
    assert node.cell("log/a").inspect().state == 2 and node.verify(app=app).ok
