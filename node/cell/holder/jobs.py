"""The scheduler's jobs. A job is a generator: it yields each turn that it needs, and is sent the answer."""

from collections.abc import Generator
from typing import Any, NamedTuple

from cell.holder.chains import ChainCounts
from cell_engine.commands.base import Transition
from cell_engine.commands.upkeep import MESSAGES_AT_ONCE, Conclude, Delivered, Outbox, ReadOutbox, Receive
from cell_engine.outbox import Message
from cell_engine.rules import messages
from cell_model.errors import NotFound


class Slice(NamedTuple):
    """One turn on one cell."""

    address: bytes
    transition: Transition[Any, Any]
    urgent: bool = False  # It goes to the front of the queue.


# A job returns whether its cell must be looked at again in a while.
Steps = Generator[Slice, Any, bool]


def deliver(address: bytes, outbox: Outbox | None, chains: ChainCounts) -> Steps:
    """Deliver a page of the cell's messages that are due, and the next if that was a whole one."""
    full: set[bytes] = set()
    while True:
        outbox = outbox or (yield Slice(address, ReadOutbox(full)))
        delivered: list[Delivered] = []
        by_target: dict[bytes, list[Message]] = {}
        for message, target, wanted in outbox.page:
            if wanted and target:
                by_target.setdefault(target, []).append(message)
            else:
                delivered.append(Delivered(message, messages.missing(message) if wanted else None))
        for target, incoming in by_target.items():
            try:
                received = yield Slice(target, Receive(outbox.sender, incoming, chains.spent(incoming)))
            except NotFound:  # It has been purged meanwhile.
                received = [Delivered(message, messages.missing(message)) for message in incoming]
            delivered += received
            chains.add(each.message for each in received)
            if len(received) < len(incoming):
                full.add(target)
        if delivered:
            delivered.sort(key=lambda each: (each.message.due, each.message.number))
            # Until this is recorded, a call that was refused still looks like a link in a cycle of calls.
            yield Slice(address, Conclude(delivered), urgent=True)
        if len(outbox.page) < MESSAGES_AT_ONCE:
            return bool(full)
        outbox = None
