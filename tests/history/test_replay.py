"""One event can be run again by itself, on other code, against the answers that it got."""

import cell
import cell.testing
from cell.stores.memory import MemoryStore
from cell_engine import keys
from cell_engine.code import compile_code
from cell_engine.history import reading
from cell_engine.history.matching import Question
from cell_engine.history.replay import recordings, replay
from cell_engine.port import rows
from cell_engine.turn import Turn, load
from cell_rune import Machine


def test_an_event_that_was_queued_behind_another_is_replayed_on_a_fix():
    node = cell.testing.Node(store=(store := MemoryStore()))
    order = node.create("let parcel = host::ship(event); parcel.tpyo", allow=["ship"])
    order.submit("first")
    admitted = order.submit("second").head.index
    for number in (1, 2):
        taken = order.take(order.inspect().operation)
        order.outcome(taken.operation, taken.attempt, number)

    now = Turn(load(b"local\0" + bytes.fromhex(order.id), store), store, 0)
    commits = (data for _, data in rows(store, now.cell.prefix + keys.COMMITS, keys.number(admitted)))
    (recording,) = recordings(reading.at(now, admitted - 1), commits)
    assert (recording.admitted, recording.ending.code) == (admitted, "faulted")

    def on(source):
        return replay(Machine(compile_code(source, "fix").program), recording, 0, 10_000, now.cell.chunks)

    assert on("[event, host::ship(event)]").stop.state == ["second", 2]
    going_on = on("host::notify(host::ship(event))")
    assert (going_on.stop.act, going_on.stop.arguments, going_on.unasked) == ("notify", [2], [])
    assert on('host::ship("other")').unasked == on("0").unasked == [Question("ship", ["second"], None)]
