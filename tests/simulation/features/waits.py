"""`receive` takes the oldest event that came in time, each event ends once, and an effect is undone when it must be."""

from collections import Counter
from unittest.mock import patch

from cell_engine import inbox
from cell_engine.rules import cancelling, receiving
from cell_engine.rules.matchers import Verdict
from simulation.registry import deed, move, on, plant

WAITS = ["receive", "undo", "doomed undo", "plain"]
UNDONE = 'host(event.id); undo { host("undo " + event.id) }'

deed("receive", '{ publish(event.id); receive { {id} if id < "8" => null, after 1500 => null } }')
deed("undo", f"{{ {UNDONE} receive {{ after 1500 => null }} }}")
deed("doomed undo", f"{{ {UNDONE} }}")


def is_wanted(invocation, event):
    return invocation.value["deed"] == "receive" and event.value["id"] < "8"


class CancelledGracefully(set):
    """The ids of the events that a cancel without `force` answered with."""


@move(1)
def submit_waits(world, chance):
    id = chance.choice(world.ids)
    for _ in range(chance.randint(1, 4)):
        event = world.new_event(chance, WAITS)
        if world.ask(chance, "submit", id, value=event, queue_only=chance.random() < 0.5):
            world.acknowledged.add(event["id"])


@move(0.5, rival=True)
def cancel(world, chance):
    id, force = chance.choice(world.ids), chance.random() < 0.3
    reply = world.ask(chance, "cancel", id, force=force)
    if reply and not force:
        world.notes(CancelledGracefully).update(reply.answer.cancelled)


def records_of(handle):
    """Each record, with the time of its commit."""
    commits = handle.history(limit=4096, states=False).history
    return [(commit.at, record) for commit in commits for record in commit.records]


@on("at rest")
def check_receives(world, handles):
    """The inbox is kept here as a plain list, to see that each `receive` ended as it would have on that."""
    for handle in handles:
        waiting, deadlines, ended = {}, {}, Counter()  # `waiting` has each event's record and time, oldest first.
        for at, record in records_of(handle):
            if record.kind == "event":
                waiting[record.id] = record, at
            elif record.kind == "operation" and record.act == "cell.receive":
                deadlines[record.id] = record.deadline, set(waiting)
            elif record.kind in ("reception", "failure") and record.get("operation") in deadlines:
                assert record.get("event") == first_wanted(waiting, *deadlines[record.operation]), "the wrong event"
                world.seen["received" if record.kind == "reception" else "receive timed out"] += 1
            if record.kind in ("reception", "result", "fault", "cancel"):
                ended[record.event] += 1
                waiting.pop(record.event, None)
        assert not waiting and set(ended.values()) <= {1}, "an event did not end exactly once"


def first_wanted(waiting, deadline, earlier):
    (invocation, _), *others = waiting.values()
    for event, at in others:
        if at > deadline and event.id not in earlier:
            return None
        if is_wanted(invocation, event):
            return event.id
    return None


@on("at rest")
def check_undoing(world, handles):
    """A block runs at most once, and only after its effect. A cancel that is not forced does not skip it."""
    for handle in handles:
        records = [record for _, record in records_of(handle)]
        undoable = {record.id for record in records if record.kind == "event" and "undo" in record.value["deed"]}
        operations = {record.id: record for record in records if record.kind == "operation" and record.act == "host"}
        registered = {record.event for record in records if record.get("act") == "cell.receive"}
        began_undoing = {record.event for record in records if record.kind in ("cancel_request", "undone")}
        has_effect, blocks = set(), Counter()
        for record in records:
            if record.kind == "outcome" and (operation := operations.get(record.operation)):
                has_effect.add(operation.event)
            elif record.kind == "undone":
                blocks[record.event] += record.blocks
            elif record.kind in ("result", "fault", "cancel") and record.event in undoable:
                may_undo = record.event in has_effect and record.kind != "result"
                assert blocks[record.event] <= may_undo, "it undid too much"
                must_undo = record.event in world.notes(CancelledGracefully) and record.event in registered
                assert not must_undo or record.event in began_undoing, "not undone"
                world.seen["undone"] += blocks[record.event]


def skip_one(turn, start, waiting=inbox.waiting):
    return waiting(turn, start + 1)


def take_anything(turn, operation, matcher_of=receiving.matcher_of):
    return matcher_of(turn, operation)._replace(judge=lambda event: Verdict.WANTED)


plant("pass over an event", patch.object(inbox, "waiting", skip_one), "the wrong event", [submit_waits])
plant("receive what no arm wants", patch.object(receiving, "matcher_of", take_anything), "wrong event", [submit_waits])
plant(
    "skip the undo blocks",
    patch.object(cancelling, "must_wait", lambda *_: False),
    "not undone",
    [submit_waits, cancel],
)
