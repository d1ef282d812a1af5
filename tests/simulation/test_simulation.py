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
    worlds = [run(seed) for seed in range(8)]
    assert sum(world.executions.total() for world in worlds) > 100
    assert set(sum((world.seen for world in worlds), Counter())) >= FAULTS


@pytest.mark.parametrize("seed", [0, 1])
def test_a_reader_follows_the_feed_while_workflows_are_purged(seed):
    assert run(seed, feed.FAVOURED).notes(feed.Reader).purges


@pytest.mark.parametrize("seed", [0, 1])
def test_a_run_repeats_exactly_from_its_seed(seed):
    assert run(seed, steps=100).store.durable == run(seed, steps=100).store.durable


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    assert catching_seed(name) is not None
