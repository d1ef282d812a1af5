"""Adapters that pass their time-out and cannot be stopped. While the lease holds, no retry or lookup joins one."""

from unittest.mock import patch

from cell_engine.rules import effects
from cell_engine.rules.leases import LEASE_MS
from simulation.features.callers import call_client, step_flows
from simulation.registry import move, on, plant


class JumpsBefore(dict):
    """By attempt: how far the clock had jumped when it was taken."""


@move(1)
def call_idempotent(world, chance):
    call_client(world, chance, ["safe"])


@move(2)
def overrun_adapter(world, chance):
    if calls := [(driver, call) for driver, call in world.calls() if not call.overran]:
        driver, call = chance.choice(calls)
        driver.overrun(call)
        world.seen["overrun"] += 1


@on("effect taken")
def note_jumps(world, process, effect):
    world.notes(JumpsBefore).setdefault(effect.attempt, world.jumped_ms)


@on("adapter ended")
def count_late_result(world, process, call):
    world.seen["late result"] += call.overran


@on("adapter started")
def check_runs_alone(world, process, call):
    """A person may ask for a retry at any time, and a lease lapses if its worker stops or is held up for long."""
    if world.asked_retries[call.effect.operation]:
        return
    for driver, other in world.calls():
        if other is not call and not other.effect.is_lookup and other.effect.operation == call.effect.operation:
            # Either may be the earlier attempt, since a worker can be held up before it starts its adapter.
            taken_at = min(world.notes(JumpsBefore)[each.effect.attempt] for each in (call, other))
            is_stopping = driver.process.is_stopping or process.is_stopping
            may_have_lapsed = is_stopping or world.jumped_ms - taken_at >= LEASE_MS / 2
            assert may_have_lapsed, "a retry ran beside the attempt that it replaces"


plant(
    "retry beside an overrun",
    patch.object(effects, "is_overrunning", lambda turn, attempt: False),
    "ran beside",
    [call_idempotent, overrun_adapter, step_flows],
)
