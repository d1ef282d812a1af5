"""Python programs: workers race to run rounds, lose their coroutines, and never disagree with history."""

import asyncio
from contextlib import suppress
from unittest.mock import patch

import cell
from cell.python.invocation import Invocation
from cell_engine import keys
from cell_engine.lookup import address_for
from cell_engine.turn import load
from simulation.process import APP
from simulation.registry import move, on, plant

KEYS = ("a", "b", "c")
# The steps belong to no app that a worker has, since each worker has the simulation's own adapters for their acts.
host = cell.App().step(name="host")(lambda note: None)


async def attempt(note):
    with suppress(cell.Failed, TimeoutError):
        async with asyncio.timeout(3):
            return await host(note)


@APP.workflow
async def errand(_: None) -> list:
    try:
        with suppress(cell.Failed):
            await host("alone")
        first = await asyncio.gather(attempt(cell.random()), attempt("second"), asyncio.sleep(0.3))
        return [*first, await attempt(await cell.receive(timeout=5))]
    except asyncio.CancelledError:
        await attempt("undo")
        raise


@move(0.5)
def start_an_errand(world, chance):
    terms = {"name": "errand", "is_workflow": True, "allow": ["host", "sleep"], "ask": [], "keep": None}
    world.ask(chance, "deploy_python", None, **terms)
    world.ask(chance, "start", None, program="errand", key=chance.choice(KEYS), value=None)


@move(0.4, rival=True)
def disturb_an_errand(world, chance):
    name, command = f"errand/{chance.choice(KEYS)}", chance.choice(["submit", "submit", "cancel", "pause", "resume"])
    world.ask(chance, command, name, **({"value": 1} if command == "submit" else {}))


@on("calm")
def check_the_errands(world):
    for key in KEYS:
        errand = load(address_for("local", f"errand/{key}"), world.store)
        assert not errand.stuck, f"an errand is stuck: {errand.fault}"
        if errand.stored and errand.waiting_on is not None:
            assert world.store.get(keys.waiting(errand.waiting_on, errand.address)) == b"", "an errand is not indexed"
        world.seen["errand"] += errand.ending is not None


def replay_with_another_seed(invocation, past, is_loose=False, replay=Invocation.replay):
    replay(invocation, past._replace(id=past.id[::-1]), is_loose)


plant("lose the seed", patch.object(Invocation, "replay", replay_with_another_seed), "is stuck", [start_an_errand])
