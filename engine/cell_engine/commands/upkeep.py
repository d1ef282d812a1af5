"""The turns that the scheduler takes by itself: firing timers, delivering messages, and running a backlog."""

from collections.abc import Collection
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from cell_engine.commands.base import Transition
from cell_engine.outbox import Message
from cell_engine.rules import children, effects, messages
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model.errors import Limit

MESSAGES_AT_ONCE = 64


class Outgoing(NamedTuple):
    message: Message
    target: bytes | None  # The address of its target, if there is such a cell.
    wanted: bool


class Outbox(NamedTuple):
    """The first of a cell's messages that are due."""

    sender: Cell
    page: list[Outgoing]


class Delivered(NamedTuple):
    message: Message
    failure: str | None


def _due_messages(turn: Turn, full: Collection[bytes] = ()) -> Outbox:
    """Messages to the `full` cells are passed over, all of them, which keeps their order."""
    cell = turn.cell
    find = cache(partial(messages.target_of, turn.reader, cell))
    started: dict[str, bytes] = {}  # A message to a workflow may be on the same page as the one that starts it.

    def target_of(message: Message) -> bytes | None:
        if message.kind in messages.STARTS:
            started[message.target] = children.address_of_child(cell, message.target)
        return started.get(message.target) or find(message.target)

    due = () if cell.held else messages.outbox(turn, turn.now)
    outgoing = (Outgoing(message, target_of(message), messages.is_wanted(cell, message)) for message in due)
    return Outbox(cell, list(islice((each for each in outgoing if each.target not in full), MESSAGES_AT_ONCE)))


class Fired(NamedTuple):
    now: int
    look_again: bool  # An attempt is still running, and its automatic retry depends on how that ends.
    outbox: Outbox


class FireTimers(Transition[Fired, Fired]):
    advances = True

    def decide(self, turn: Turn) -> Fired:
        return Fired(turn.now, effects.fire_due(turn), _due_messages(turn))

    def report(self, turn: Turn, decision: Fired) -> Fired:
        return decision


class ReadOutbox(Transition[Outbox, None]):
    full: Collection[bytes]

    def decide(self, turn: Turn) -> None:
        pass

    def report(self, turn: Turn, decision: None) -> Outbox:
        return _due_messages(turn, self.full)


class Receive(Transition[list[Delivered], list[Delivered]]):
    """Take messages in. If the inbox becomes full, the later ones are left out of the answer."""

    advances = creates = True

    sender: Cell
    incoming: list[Message]
    spent_chains: Collection[str]  # These have had as many messages as a chain may.

    def decide(self, turn: Turn) -> list[Delivered]:
        delivered = []
        for message in self.incoming:
            try:
                failure = messages.receive(turn, self.sender, message, message.chain in self.spent_chains)
                delivered.append(Delivered(message, failure))
            except Limit:
                break
        return delivered

    def report(self, turn: Turn, decision: list[Delivered]) -> list[Delivered]:
        return decision


class RunBacklog(Transition[None, None]):
    """Go on with the events that an earlier turn had no time for."""

    advances = True

    def decide(self, turn: Turn) -> None:
        pass

    def report(self, turn: Turn, decision: None) -> None:
        pass


class Conclude(RunBacklog):
    """Record in the sender what became of its messages. A call that failed lets the sender run on."""

    delivered: list[Delivered]

    def decide(self, turn: Turn) -> None:
        for message, failure in self.delivered:
            messages.conclude(turn, message, failure)
