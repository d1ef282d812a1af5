"""Whole stories on the command line, with a new process for each command."""

import pytest

from support import COUNTER, EXAMPLES, TOOL

pytestmark = pytest.mark.usefixtures("anywhere")


def test_the_counter(sh):
    counter = sh("create", EXAMPLES / "counter.rune")["cell"]
    assert sh("submit", counter, 7)["state"] == 7
    assert sh("submit", counter[:6], 5)["state"] == 12
    view = sh("inspect", counter)
    assert (view["state"], view["status"], view["head"]["index"], view["next"]) == (12, "idle", 2, None)
    history = sh("history", counter)["history"]
    assert [[r["kind"] for r in commit["records"]] for commit in history] == [["birth"], *[["event", "result"]] * 2]
    assert [commit["parent"] for commit in history] == [None, history[0]["commit"], history[1]["commit"]]
    assert history[2]["commit"] == view["head"]["commit"]


def test_an_effect_is_taken_once_and_applied_once(sh):
    tool = sh("create", EXAMPLES / "tool.rune", "--allow", "host", "--initial", 10)["cell"]
    waiting = sh("submit", tool, 7)
    assert (waiting["status"], waiting["act"], waiting["arguments"]) == ("awaiting-executor", "host", 7)
    operation = waiting["operation"]
    attempt = sh.follow_next(waiting)["attempt"]

    assert sh("inspect", tool)["status"] == sh("run", tool)["status"] == "unknown-outcome"
    sh.refused("unknown-outcome", "take", tool, operation)
    sh.refused("unknown-outcome", "cancel", tool)
    sh.refused("unknown-outcome", "retire", tool)

    sh("pause", tool)
    sh.refused("lifecycle", "submit", tool, 1)
    kept = sh("outcome", tool, operation[:8], attempt[:8], 32)
    assert (kept["state"], kept["lifecycle"], kept["status"]) == (10, "paused", "ready")
    assert sh("resume", tool)["state"] == 42
    assert sh("outcome", tool, operation, attempt, 32)["state"] == 42
    sh.refused("conflict", "outcome", tool, operation, attempt, 33)
    assert sh("retire", tool)["lifecycle"] == "retired"


def test_fail_only_records_and_run_goes_on(sh):
    tool = sh.create(TOOL, "--allow", "host")
    taken = sh.follow_next(sh("submit", tool, 7))
    failed = sh("fail", tool, taken["operation"], taken["attempt"], "card declined")
    assert (failed["status"], failed["fault"]) == ("ready", None)
    refusal = sh.refused("faulted", "run", tool)
    assert "card declined" in refusal["error"] and "program.rune:1:8" in refusal["error"]
    view = sh("inspect", tool)
    assert (view["state"], view["status"], view["fault"]) == (0, "idle", "card declined")


def test_an_act_is_denied_until_it_is_granted(sh):
    created = sh("create", EXAMPLES / "emit.rune", "--name", "loud")
    assert created["ungranted"] == ["emit"]
    sh.refused("denied", "submit", "loud", 1)
    assert [r["kind"] for r in sh("history", "loud")["history"][1]["records"]] == ["event", "denial", "fault"]
    sh("grant", "loud", "emit")
    assert sh("submit", "loud", 2)["emitted"] == [2]
    sh("revoke", "loud", "emit")
    sh.refused("denied", "submit", "loud", 3)
    assert [row["state"] for row in sh("list", "--faulted")["cells"]] == [2]


def test_a_nonce_binds_one_event(sh):
    one, other = sh.create(COUNTER), sh.create(COUNTER)
    first = sh("submit", one, 7, "--nonce", "n")
    sh("submit", one, 5)
    again = sh("submit", one, 7, "--nonce", "n")
    assert (first["duplicate"], again["duplicate"], again["event"], again["state"]) == (False, True, first["event"], 7)
    sh.refused("conflict", "submit", one, "7.0", "--nonce", "n")
    sh.refused("conflict", "submit", one, 7, "--nonce", "n", "--context", "elsewhere")
    sh.refused("conflict", "submit", other, 7, "--nonce", "n")
    assert sh("submit", one, 7, "--nonce", "n", "--origin", "partner")["state"] == 19


def test_the_wallet(sh):
    sh("create", EXAMPLES / "wallet.rune", "--name", "wallet", "--allow", "charge", "--allow", "emit")
    sh("submit", "wallet", '{"op": "deposit", "who": "ann", "amount": 5}')
    sh.refused("faulted", "submit", "wallet", '{"op": "pay", "who": "ann", "amount": 6}')
    taken = sh.follow_next(sh("submit", "wallet", "-", stdin='{"op": "pay", "who": "ann", "amount": 2}'))
    paid = sh.follow_next(taken, "'\"receipt-1\"'")
    assert (paid["state"], paid["emitted"]) == ({"balances": {"ann": 3}}, ["receipt-1"])


def test_lines_can_be_run_again(sh):
    counter = sh.create(COUNTER)
    sh.write("a.jsonl", "".join(f"{n}\n" for n in range(1000)))
    assert sh("submit", counter, "--lines", "a.jsonl", "--nonce", "p")["admitted"] == 1000
    sh.write("b.jsonl", "\ufeff" + "".join(f"{n}\r\n\r\n" for n in range(1200)))
    again = sh("submit", counter, "--lines", "b.jsonl", "--nonce", "p")
    assert (again["admitted"], again["duplicates"], again["state"]) == (200, 1000, sum(range(1200)))


def test_check_and_eval_make_no_store(sh):
    assert sh("check", EXAMPLES / "wallet.rune")["acts"] == ["charge", "emit"]
    assert sh("eval", EXAMPLES / "emit.rune", "--mem", 10, "--event", -5) == {"state": 5, "emitted": [5]}
    assert "`eval`" in sh.refused("denied", "eval", EXAMPLES / "tool.rune")["error"]
    assert not any(sh.directory.iterdir())
