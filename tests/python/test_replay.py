"""Generated workflows come out the same when nothing but their history is left after each commit."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from python import plans
from support import sized

LEAVES = st.sampled_from([["step"], ["step"], ["failing"], ["closure"], ["sleep"], ["receive"]])
MANY = st.sampled_from(["sequence", "gather", "group", "as completed", "race"])


def branches(parts):
    one = st.tuples(st.sampled_from(["timeout", "undoing"]), parts).map(list)
    return one | st.builds(lambda kind, several: [kind, *several], MANY, st.lists(parts, min_size=2, max_size=4))


PLANS = st.recursive(LEAVES, branches, max_leaves=10)
MOVES = st.lists(st.tuples(st.sampled_from(["event", "event", "cancel"]), st.integers(1, 6)), max_size=3)


@pytest.fixture(scope="module")
def other_process():
    """Its strings hash in another way than this process's do."""
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    environment = {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with patch.dict(os.environ, environment):
            assert pool.submit(hash, "cell").result() != hash("cell")
        yield pool


@settings(max_examples=sized(25, 1500))
@given(plan=PLANS, moves=MOVES)
def test_a_generated_workflow_gives_the_same_result(other_process, tmp_path_factory, plan, moves):
    bundle = tmp_path_factory.mktemp("plan") / "bundle"
    forgetful = other_process.submit(plans.run, plan, moves, forgetful=True)
    ending, result, calls = plans.run(plan, moves, forgetful=False, bundle=bundle)
    assert forgetful.result() == (ending, result, calls)
    assert ending in ("done", "cancelled")
    assert len(set(calls)) == len(calls), "a step ran twice"
    assert other_process.submit(plans.replay, bundle).result() == 1
