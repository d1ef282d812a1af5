"""An effect that happened for an event that did not finish stays in sight."""

import pytest

import cell.testing

TWO_STEPS = "host::pay(1); host::ship(1)"


def is_listed(node, handle):
    return handle.id in [row.cell for row in node.list(faulted=True)]


@pytest.mark.parametrize("ending", ["cancel", "retire"])
def test_ending_an_event_after_its_effect(node, ending):
    order = node.create(TWO_STEPS, allow=["pay", "ship"])
    order.submit(0)
    order.cancel()
    assert order.inspect().half_done == [] and not is_listed(node, order)

    paying = order.take(order.submit(1).operation)
    order.outcome(paying.operation, paying.attempt, "paid")
    getattr(order, ending)()
    assert len(order.inspect().half_done) == 1 and is_listed(node, order)
    order.dismiss()
    assert not is_listed(node, order) and node.verify().ok


@pytest.mark.parametrize("ending", ["cancel", "denial", "failure"])
@pytest.mark.parametrize("happened", [True, False])
def test_a_result_that_comes_after_the_end(node, ending, happened):
    order = node.create("host::pay(1)", allow=["pay"])
    first = order.take(order.submit(1).operation)
    order.retry(first.operation, first.attempt)
    if ending == "cancel":
        order.cancel()
    elif ending == "denial":
        order.revoke("pay")
        with pytest.raises(cell.Denied):
            order.take(first.operation)
    else:
        order.fail(first.operation, order.take(first.operation).attempt, "declined")
        with pytest.raises(cell.Faulted):
            order.run()
    assert order.inspect().half_done == []
    for _ in range(2):
        (order.outcome if happened else order.fail)(first.operation, first.attempt, "late")
    assert len(order.inspect().half_done) == happened and node.verify().ok


def test_the_reply_to_a_cancelled_call():
    node = cell.testing.Node()
    bank = node.create("sleep(1000); ~mem + event", allow=["sleep"], name="bank")
    caller = node.create('call("bank", 5)', allow=["call"])
    caller.submit(0)
    caller.cancel()
    assert caller.inspect().half_done == []
    node.advance(seconds=2)
    assert bank.inspect().state == 5 and is_listed(node, caller) and node.verify().ok
