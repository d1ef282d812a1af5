"""Effects that are taken and settled by single commands, in any order. `World.execute` checks each that starts."""

from unittest.mock import patch

from cell_engine.rules import effects
from cell_engine.rules.effects import RetryPolicy, Taker
from cell_engine.rules.leases import Lease
from simulation.registry import ACTS, deed, move, on, plant

ACTS.update(host=RetryPolicy(1, 0), ask=RetryPolicy(1, 0), safe=RetryPolicy(3, 100, idempotent=True))
deed("host", "host(event.id)", ["host"])
deed("safe", "host::safe(event.id)", ["safe"])
deed("ask", "host::ask(event.id)")
deed("all", "host.all([1, 2])")


def any_taker(chance):
    return Taker(Lease(f"worker-{chance.randrange(3)}", False), ACTS, 1)


def any_pending(world, chance, *statuses):
    """A cell's id, and one of its operations that has one of the statuses, or None."""
    id = chance.choice(world.ids)
    reply = world.ask(chance, "inspect", id)
    waits = [wait for wait in (reply.answer.pending if reply else []) if wait["status"] in statuses]
    return id, chance.choice(waits) if waits else None


@on("adapter started")
def count_execution(world, process, call):
    world.execute(call.effect.cell, call.effect)


@move(2, rival=True)
def claim(world, chance):
    world.ask(chance, "claim", chance.choice(world.ids), any_taker(chance))


@move(4, rival=True)
def report(world, chance):
    if world.held:
        id, ids = world.held.pop(chance.randrange(len(world.held)))
        results = [("outcome", {"value": 1})] * 4 + [("fail", {"reason": "no"}), ("report_doubt", {"reason": "?"})]
        command, result = chance.choice(results)
        if chance.random() > 0.1:  # Otherwise the worker dies with it.
            world.ask(chance, command, id, chance.choice([None, any_taker(chance)]), **ids, **result)


@move(1)
def take(world, chance):
    id, wait = any_pending(world, chance, "awaiting-executor", "running", "retrying", "unknown-outcome")
    reply = wait and world.ask(chance, "take", id, operation=wait["operation"], taker="operator")
    if reply and not reply.answer.refusal:
        world.hold(id, reply.answer)


@move(3)
def settle(world, chance):
    id, wait = any_pending(world, chance, "unknown-outcome", *["running"] * (chance.random() < 0.4))
    if wait:
        command, result = chance.choice([("outcome", {"value": 2}), ("fail", {"reason": "lost"}), ("retry", {})])
        world.asked_retries[wait["operation"]] += command == "retry"
        world.ask(chance, command, id, operation=wait["operation"], attempt=wait["attempt"], **result)


@move(3)
def judge(world, chance):
    id, wait = any_pending(world, chance, "awaiting-approval")
    if wait:
        command, words = chance.choice([("approve", {"by": "operator"}), ("deny", {"reason": None})])
        world.ask(chance, command, id, operation=wait["operation"], **words)


def retrying(turn, taker, claim=effects.claim):
    for operation in list(turn.cell.open.values()):
        if operation.unsettled and operation.unsettled.doubt:
            effects.retry(turn, operation, operation.unsettled)
    return claim(turn, taker)


plant("retry an unknown attempt", patch.object(effects, "claim", retrying), "again unasked")
