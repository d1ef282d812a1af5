"""Adapters that ask for a retry, have a lookup, or are limited. An effect starts again only if it has not happened."""

from collections import Counter
from unittest.mock import patch

import cell
from cell.worker.steps import Raised
from cell_engine.rules import inquiries, retries, throttles
from cell_engine.rules.leases import LEASE_MS
from cell_engine.rules.retries import Rate, RetryPolicy
from simulation.features.callers import call_client, step_flows
from simulation.features.overruns import JumpsBefore
from simulation.registry import ACTS, deed, move, on, plant
from simulation.world import AdapterError

ACTS.update(
    bank=RetryPolicy(12, 100, settle_after_ms=0),
    scarce=RetryPolicy(3, 100, concurrency=1, rate=Rate(3, 2000)),
)
deed("bank", "host::bank(event.id, {timeout: 60_000})", ["bank"])
deed("scarce", "host::scarce.all([1, 2])", ["scarce"])


class Permissions(Counter):
    """By operation: how many of its attempts an adapter or a lookup has said did not happen."""

    def __init__(self):
        super().__init__()
        self.attempts = set()


@move(0.5)
def call_bank(world, chance):
    call_client(world, chance, ["bank"])


@move(0.5)
def call_scarce(world, chance):
    call_client(world, chance, ["scarce"])


@move(2)
def put_off(world, chance):
    if calls := [(driver, call) for driver, call in world.calls() if not call.overran]:
        driver, call = chance.choice(calls)
        said = [cell.Absent()] if call.effect.is_lookup else [cell.Retry("later"), cell.Retry("later", after=0)]
        driver.end_call(call, Raised(chance.choice([*said, AdapterError()])))


@on("adapter ended")
def note_permission(world, process, call):
    effect, permissions = call.effect, world.notes(Permissions)
    if isinstance(call.result[0], cell.Retry | cell.Absent) and effect.attempt not in permissions.attempts:
        permissions.attempts.add(effect.attempt)
        permissions[effect.operation] += 1
        world.seen["absent" if effect.is_lookup else "put off"] += 1


@on("adapter started")
def check_permission(world, process, call):
    operation = call.effect.operation
    if not ACTS[call.effect.act].idempotent:
        allowed = 1 + world.asked_retries[operation] + world.notes(Permissions)[operation]
        assert world.executions[operation] <= allowed, "an effect that may have happened was offered again unasked"


class Renewable(set):
    """The attempts that reached their worker in time for it to keep their places."""


@on("effect taken")
def note_arrival(world, process, effect):
    if effect.act == "scarce" and abs(world.now - world.durable_attempt(effect)[1].at) < LEASE_MS / 4:
        world.notes(Renewable).add(effect.attempt)


@on("adapter started")
def check_concurrency(world, process, call):
    """A place lapses, as a lease does, if its worker stops or is held up for long."""

    def has_place(driver, other):
        attempt = other.effect.attempt
        is_held_up = world.jumped_ms - world.notes(JumpsBefore)[attempt] >= LEASE_MS / 2
        return attempt in world.notes(Renewable) and not (is_held_up or driver.process.is_stopping)

    assert sum(has_place(*each) for each in world.calls()) <= 1, "more attempts ran at once than `concurrency` allows"


def taking_silence_for_absence(turn, operation, attempt, policy):
    retries.defer(turn, operation, attempt, policy, "no answer", 0)


@move(1)
def let_timers_fire(world, chance):
    world.jump(1000)
    for node in world.nodes:
        while node.background.scheduler.step():
            pass


plant(
    "take a failed lookup for an absent effect",
    patch.object(inquiries, "unanswered", taking_silence_for_absence),
    "may have happened",
    [call_bank, put_off, step_flows, let_timers_fire],
)
plant(
    "leave a place unrecorded",
    patch.object(throttles.Throttle, "write_in", lambda throttle, turn: None),
    "at once",
    [call_scarce, step_flows],
)
