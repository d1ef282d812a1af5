"""The simulation finds nothing in cell, and does find each bug that is planted in it."""

from collections import Counter

import pytest

from simulation.catching import catching_seed
from simulation.features import feed
from simulation.registry import BUGS
from simulation.soak import run

FAULTS = {
    "received",
    "receive timed out",
    "undone",
    "batch cancelled",
    "occurrence",
    "errand",
    "cancel",
    "interrupt",
    "overrun",
    "late result",
    "put off",
    "stop",
    "kill",
    "failed report",
    "answered caller",
}


def test_seeded_runs_keep_every_invariant():
    """It goes on until each kind of fault has been met, which any new move can make take a few runs more."""
    seen, effects = Counter(), 0
    for seed in range(40):
        world = run(seed)
        seen, effects = seen + world.seen, effects + world.executions.total()
        if seed >= 5 and effects > 100 and set(seen) >= FAULTS:
            break
    assert effects > 100
    assert set(seen) >= FAULTS


@pytest.mark.parametrize("seed", [0, 1])
def test_a_reader_follows_the_feed_while_workflows_are_purged(seed):
    assert run(seed, feed.FAVOURED).notes(feed.Reader).purges


@pytest.mark.parametrize("seed", [0, 1])
def test_a_run_repeats_exactly_from_its_seed(seed):
    assert run(seed, steps=100).store.durable == run(seed, steps=100).store.durable


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    assert catching_seed(name) is not None
