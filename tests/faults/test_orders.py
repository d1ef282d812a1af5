"""The order's stories, under SIGKILL. The suite kills at a sample of the moments, and `make soak` at every one."""

import json
import sys

import pytest

from faults import orders
from support import sized

STRIDE = sized(quick=13, soak=1)
# The kill fell between the cancel and the effect. Once a person has said so, Python code is cancelled without the step.
WITHOUT_THE_STEP = {"cancelled while it reserves": "", "cancelled while it ships": "reserve refund release"}


@pytest.mark.parametrize("deployment", orders.DEPLOYMENTS)
@pytest.mark.parametrize(("number", "name"), list(enumerate(orders.STORIES)), ids=orders.STORIES)
def test_no_effect_happens_twice_and_no_payment_is_lost(sh, tmp_path, deployment, number, name):
    arguments = map(str, (tmp_path, deployment, name, (2 + number % 4) % STRIDE, STRIDE))
    done = sh.complete(
        [sys.executable, "-c", f"import runpy; runpy.run_path({orders.__file__!r}, None, '__main__')", *arguments]
    )
    assert done.returncode == 0, done.stderr
    story, reports = orders.STORIES[name], list(map(json.loads, done.stdout.splitlines()))
    assert any(report["killed"] for report in reports)
    for report in reports:
        is_spared = deployment == "python" and report["retried_after_cancel"] and name in WITHOUT_THE_STEP
        effects = WITHOUT_THE_STEP[name] if is_spared else story.effects
        assert (report["ending"], report["effects"], report["verified"]) == (story.ending, effects, True), report
        unread = [event for kind, event in report["faults"] if kind == "unread"]
        assert sorted(report["received"] + unread) == report["accepted"], report
        is_unheard = name == "cancelled while it ships" and not is_spared  # Nothing brings the parcel back.
        assert [kind for kind, _ in report["faults"] if kind != "unread"] == ["half-done"] * is_unheard, report
