"""These tests run on a node in memory, whose clock moves only when a test moves it."""

import pytest
from orders import Order, app, order

import cell


def test_a_packed_order_ends_with_its_parcel():
    node = cell.testing.Node(app=app)
    run = node.start(order, "1042", Order("lamp", 950))
    assert run.inspect().progress == "awaiting packing"

    run.submit({"op": "packed", "parcel": "box-7"})
    assert run.result()["parcel"] == "box-7"


def test_an_order_that_is_not_packed_in_time_is_refunded(capsys):
    node = cell.testing.Node(app=app)
    run = node.start(order, "1042", Order("lamp", 950))

    node.advance(days=3)
    with pytest.raises(cell.Faulted):
        run.result()
    assert "refunded payment-" in capsys.readouterr().out
