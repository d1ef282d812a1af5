"""The simulation finds nothing in cell, and does find each bug that is planted in it."""

import os
import random
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

import cell
from cell.stores.memory import MemoryStore
from cell_engine import effects, keys, messages
from cell_engine.commands import events, running
from cell_engine.history import fold
from cell_engine.operations import OperationState
from cell_engine.turn import Turn
from simulation.faulty import FaultyStore
from simulation.soak import run
from simulation.world import FIRST_SLICE_STEPS, MOVES, World


class Cells(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.slices = patch("cell_engine.invocation.FIRST_SLICE_STEPS", FIRST_SLICE_STEPS)
        self.slices.start()
        self.world = World()

    @rule(move=st.sampled_from(MOVES), seed=st.integers(0, 2**32), times=st.integers(1, 3))
    def move(self, move, seed, times):
        chance = random.Random(f"{seed} {len(self.world.store.durable)}")
        for _ in range(times):
            move(self.world, chance)

    def teardown(self):
        try:
            self.world.conclude()
        finally:
            self.slices.stop()


TestCells = Cells.TestCase
TestCells.settings = settings(max_examples=25, stateful_step_count=60)


def test_seeded_runs_keep_every_invariant():
    worlds = [run(seed) for seed in range(20)]
    assert sum(world.executions.total() for world in worlds) > 100


def unconditional(store, change, commit=MemoryStore.commit):
    commit(store, change._replace(expect={}))


def fresh_nonce(turn, event, from_cell, admit=messages.admit):
    return admit(turn, event._replace(nonce=event.nonce if event.call else os.urandom(8).hex()), from_cell)


def heedless(turn, event, admit=events.admit):
    turn.writes[key := keys.nonce(turn.cell.space, event.origin, event.nonce)] = None
    admitted = admit(turn, event)
    del turn.expect[key]
    return admitted


def every_time(turn, request, transition):
    return transition.decide(turn)


def retrying(turn, taker, claim=effects.claim):
    for operation in list(turn.cell.open.values()):
        if operation.unsettled and operation.unsettled.doubt:
            effects.retry(turn, operation, operation.unsettled)
    return claim(turn, taker)


def forgetful(turn, result, apply=fold._FOLDS[fold.r.Result]):
    apply(turn, result._replace(state=turn.cell.state) if len(result.state) == 5 else result)


PLANTED = {
    "acknowledge before the sync": (patch.object(FaultyStore, "sync", lambda store: None), "durable"),
    "skip the nonce check": (patch.object(events, "admit", heedless), "twice|row"),
    "retry an unknown attempt": (patch.object(effects, "claim", retrying), "again unasked"),
    "commit without checking the head": (patch.object(MemoryStore, "commit", unconditional), "."),
    "admit a message without its id": (patch.object(messages, "admit", fresh_nonce), "twice"),
    "apply a resent request again": (patch.object(running, "_decide", every_time), "cancelled twice"),
    "set no alarm": (patch.object(Turn, "set_timer", lambda turn, due, tag: None), "rest|not delivered"),
    "never end a sleep": (patch.object(OperationState, "due", None), "rest"),
    "drop one result's state": (patch.dict(fold._FOLDS, {fold.r.Result: forgetful}), "one application"),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug):
    planting, symptom = PLANTED[bug]
    with planting, pytest.raises((AssertionError, LookupError, cell.Corrupt), match=symptom):
        for seed in range(60):
            run(seed)
