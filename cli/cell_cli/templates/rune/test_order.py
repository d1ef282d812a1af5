"""These tests run on a node in memory, whose clock moves only when a test moves it."""

from pathlib import Path

import pytest

import cell
from adapters import charge, refund

SOURCE = Path(__file__).with_name("order.rune").read_text(encoding="utf-8")


@pytest.fixture
def node():
    node = cell.testing.Node(adapters=[charge, refund])
    node.deploy(SOURCE, name="order", allow=["charge", "refund"])
    return node


def test_a_packed_order_ends_with_its_parcel(node):
    run = node.start("order", "1042", {"item": "lamp", "cents": 950})
    assert run.inspect().progress == "awaiting packing"

    run.submit({"op": "packed", "parcel": "box-7"})
    assert run.result()["parcel"] == "box-7"


def test_an_order_that_is_not_packed_in_time_is_refunded(node, capsys):
    run = node.start("order", "1042", {"item": "lamp", "cents": 950})

    node.advance(days=3)
    with pytest.raises(cell.Faulted, match="not packed in time"):
        run.result()
    assert "refunded payment-" in capsys.readouterr().out
