"""Events and messages: each that was acknowledged or sent is admitted once, and applied once."""

import os
from collections import Counter
from unittest.mock import patch

from cell.stores.memory import MemoryStore
from cell_engine import keys
from cell_engine.commands import events
from cell_engine.history import fold
from cell_engine.rules import messages
from simulation.faulty import FaultyStore
from simulation.features.effects import any_taker
from simulation.registry import deed, move, on, plant

deed("plain", "null")
deed("long", "{ for i in range(300) { } }")
deed("send", "{ send(event.to, onward); emit(1) }", ["send", "emit"])
deed("doomed", "{ send(event.to, onward); host(0) }")
deed("call", "call(event.to, onward)", ["call"])


class Repeatable(list):
    """The cell and the event of each submit that had a nonce."""


@move(3, rival=True)
def submit(world, chance):
    sent = world.notes(Repeatable)
    if sent and chance.random() < 0.2:
        id, event = chance.choice(sent)
        nonce = event["id"]
    else:
        id, event = chance.choice(world.ids), world.new_event(chance)
        if nonce := event["id"] if chance.random() < 0.7 else None:
            sent.append((id, event))
    queue_only, taker = chance.choice([(False, None), (False, any_taker(chance)), (True, None)])
    if world.ask(chance, "submit", id, taker, value=event, nonce=nonce, queue_only=queue_only):
        world.acknowledged.add(event["id"])


@move(0.3)
def crash(world, chance):
    world.crash(chance)


@on("at rest")
def check_histories(world, handles):
    admitted, promised = Counter(), Counter()
    for handle in handles:
        view = handle.inspect()
        records = [record for commit in handle.history(limit=4096, states=False).history for record in commit.records]
        events = {record.id: record for record in records if record.kind == "event"}
        admitted.update(event.value["id"] for event in events.values())
        assert len(events) == sum(record.kind == "event" for record in records), "an event was admitted twice"
        completed = [events[record.event].value["id"] for record in records if record.kind == "result"]
        assert view.state == completed, "the state is not one application of each completed event"
        sends = [record for record in records if record.kind == "send"]
        assert all(events[send.event].value["id"] in completed for send in sends), "a faulted invocation sent"
        ended = Counter(record.message for record in records if "message" in record)
        assert all(ended[send.id] == 1 for send in sends), "a message was not delivered, or was twice"
        lost = {record.message for record in records if record.kind == "failure" and "message" in record}
        retired = view.name if view.lifecycle == "retired" else None
        promised.update(send.value["id"] for send in sends if send.id not in lost and send.target != retired)
    assert set(admitted.values()) <= {1}, "an event was admitted twice"
    assert world.acknowledged <= set(admitted), "an acknowledged event was lost"
    assert set(promised) <= set(admitted), "a delivered message never arrived"


def unconditional(store, change, commit=MemoryStore.commit):
    commit(store, change._replace(expect={}))


def fresh_nonce(turn, event, from_cell, admit=messages.admit):
    return admit(turn, event._replace(nonce=event.nonce if event.call else os.urandom(8).hex()), from_cell)


def heedless(turn, event, queue_only, admit=events.admit):
    turn.writes[key := keys.nonce(turn.cell.space, event.origin, event.nonce)] = None
    admitted = admit(turn, event, queue_only=queue_only)
    del turn.expect[key]
    return admitted


def forgetful(turn, result, apply=fold._FOLDS[fold.r.Result]):
    is_dropped = not turn.cell.is_workflow and len(result.state) == 5
    apply(turn, result._replace(state=turn.cell.state) if is_dropped else result)


plant("acknowledge before the sync", patch.object(FaultyStore, "sync", lambda store: None), "durable")
plant("skip the nonce check", patch.object(events, "admit", heedless), "twice|row|exactly once", [submit])
plant("commit without checking the head", patch.object(MemoryStore, "commit", unconditional), ".")
plant("admit a message without its id", patch.object(messages, "admit", fresh_nonce), "twice")
plant("drop one result's state", patch.dict(fold._FOLDS, {fold.r.Result: forgetful}), "one application")
