"""The stock adapters: they fire a cell's timers and time-outs, and deliver its messages."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from cell.core.core import Core
from cell.core.registry import Call
from cell.core.request import Reply, Request
from cell_engine import effects, keys, messages
from cell_engine.commands import Report, Transition
from cell_engine.state import Cell, Message
from cell_engine.turn import Turn
from cell_model.errors import Limit, NotFound

LOOK_AGAIN_MS = 250  # at a full inbox, or at an idempotent attempt that is still running
MESSAGES_AT_ONCE = 256


def tend(call: Call) -> Reply:
    core, request = call.core, call.request
    address = keys.space(request.tenant) + bytes.fromhex(request.cell or "")
    again = True
    with core.board.tending(address):
        try:
            watching = _visit(core, request, address, effects.fire_due)
            if not (_deliver_all(core, request, address) or watching):
                # The board has forgotten the alarm that brought us here, which the clock may have stepped back from.
                if (due := messages.next_due(core.read(address))) is not None:
                    core.board.set_alarm(address, due)
                again = False
        except NotFound:
            again = False  # purged
        finally:
            if again:
                core.board.put_off(address, core.clock() + LOOK_AGAIN_MS)
    return {}


def _visit(core: Core, request: Request, address: bytes, decide: Callable[[Turn], Any]) -> Any:
    def transition(turn: Turn) -> Report:
        result = decide(turn)
        return lambda _: {"result": result}

    return core.act(request, address, Transition(transition, True, False))["result"]


def _deliver_all(core: Core, request: Request, address: bytes) -> bool:
    """Gives whether a full inbox held any back. Later messages to that cell wait too, which keeps their order."""
    turn = core.read(address)
    due_messages, full = messages.outbox(turn, turn.now), set[bytes]()
    while not turn.cell.held and (page := list(islice(due_messages, MESSAGES_AT_ONCE))):
        sender, fates = core.read(address).cell, []
        for message in page:
            target = messages.target_of(core.store, sender, message.target)
            if target not in full:
                try:
                    fates.append((message, _deliver(core, request, sender, message, target)))
                except Limit:
                    full.add(target or b"")

        def conclude(turn: Turn, fates: list[tuple[Message, str | None]] = fates) -> None:
            for message, failure in fates:
                messages.conclude(turn, message, failure)

        _visit(core, request, address, conclude)
    return bool(full)


def _deliver(core: Core, request: Request, sender: Cell, message: Message, target: bytes | None) -> str | None:
    if not messages.is_wanted(sender, message):
        return None
    try:
        if target is not None:
            return _visit(core, request, target, lambda turn: messages.receive(turn, sender, message))  # type: ignore[no-any-return]
    except NotFound:
        pass
    return messages.missing(message)
