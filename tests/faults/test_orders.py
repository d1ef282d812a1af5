"""The order's stories, under SIGKILL. The suite kills at a sample of the moments, and `make soak` at every one."""

import json
import sys

import pytest

from faults import orders
from support import sized

STRIDE = sized(quick=13, soak=1)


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
        assert (report["ending"], report["effects"], report["verified"]) == (story.ending, story.effects, True), report
        unread = [event for kind, event in report["faults"] if kind == "unread"]
        assert sorted(report["received"] + unread) == report["accepted"], report
        is_unheard = name == "cancelled while it ships"  # The parcel has gone, and nothing undoes that.
        assert [kind for kind, _ in report["faults"] if kind != "unread"] == ["half-done"] * is_unheard, report
