"""What workers and waiting callers ask of the holder: offers of work, the stock adapters, leases and waits."""

import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from cell.core.board import ALARM
from cell.core.core import Core
from cell.core.feed import Feed
from cell.core.registry import Call
from cell.core.request import Reply, Request
from cell_engine import effects, keys, leases, post, waiting
from cell_engine.commands import Report, Transition
from cell_engine.port import rows
from cell_engine.state import READY, Cell, Message
from cell_engine.turn import Turn, load
from cell_model.errors import Limit, NotFound

LOOK_AGAIN_MS = 250  # at a full inbox, or at an idempotent attempt that is still running
LONGEST_POLL_SECONDS = 1.0  # so that a caller notices soon when it has been told to stop
CALL_POLL_SECONDS = 0.02  # the cell that holds up a call is another than the one being watched
MESSAGES_AT_ONCE = 256


def offers(call: Call, acts: list[str], most: int, seconds: float, asker: str) -> Reply:
    found = call.core.board.ask(acts, most, min(seconds, LONGEST_POLL_SECONDS), asker)
    if found and ALARM not in acts:
        found = call.core.lend(found)
    return {"offers": [(keys.space_of(address)[:-1].decode(), address[-keys.ID_BYTES :].hex()) for address in found]}


def recall(call: Call, asker: str) -> Reply:
    """End a stopping worker's wait for offers."""
    call.core.board.recall(asker)
    return {}


def renew(call: Call, lease: list[Any], alive: bool) -> Reply:
    core = call.core
    row = leases.Lease(*lease).row(core.clock())
    core.write(row if alive else dict.fromkeys(row) | leases.lapsed(core.store, core.clock(), False))
    return {}


def idle(call: Call, acts: waiting.Acts) -> Reply:
    """Whether a worker for these acts has nothing to do, short of timers that are not yet due."""
    core = call.core
    prefixes = map(keys.waiting, acts)
    addresses = (key[len(prefix) :] for prefix in prefixes for key, _ in rows(core.store, prefix))
    turns = (Turn(load(address, core.store), core.store, core.clock()) for address in addresses)
    has_effects = any(waiting.has_work(turn, acts) for turn in turns)
    return {"idle": not (has_effects or core.board.has_work([READY, ALARM]))}


def tend(call: Call) -> Reply:
    """The stock adapters: fire a cell's timers and time-outs, and deliver its messages."""
    core, request = call.core, call.request
    address = keys.space(request.tenant) + bytes.fromhex(request.cell or "")
    core.board.withdraw(ALARM, address)
    again: int | None = LOOK_AGAIN_MS
    try:
        watching = _visit(core, request, address, effects.ring)
        blocked = _deliver_all(core, request, address)
        if not (watching or blocked):
            # The board has forgotten the alarm that brought us here, which the clock may since have stepped back from.
            if (due := post.next_due(core.read(address))) is not None:
                core.board.set_alarm(address, due)
            again = None
    except NotFound:
        again = None  # purged
    finally:
        if again is not None:
            core.board.put_off(address, core.clock() + again)
    return {}


def _visit(core: Core, request: Request, address: bytes, decide: Callable[[Turn], Any]) -> Any:
    def transition(turn: Turn) -> Report:
        result = decide(turn)
        return lambda _: {"result": result}

    return core.act(request, address, Transition(transition, True, False))["result"]


def _deliver_all(core: Core, request: Request, address: bytes) -> bool:
    """Gives whether a full inbox held any back. Later messages to that cell wait too, which keeps their order."""
    turn = core.read(address)
    messages, full = post.outbox(turn, turn.now), set[bytes]()
    while not turn.cell.held and (page := list(islice(messages, MESSAGES_AT_ONCE))):
        sender, fates = core.read(address).cell, []
        for message in page:
            target = post.target_of(core.store, sender, message.target)
            if target not in full:
                try:
                    fates.append((message, _deliver(core, request, sender, message, target)))
                except Limit:
                    full.add(target or b"")

        def conclude(turn: Turn, fates: list[tuple[Message, str | None]] = fates) -> None:
            for message, failure in fates:
                post.conclude(turn, message, failure)

        _visit(core, request, address, conclude)
    return bool(full)


def _deliver(core: Core, request: Request, sender: Cell, message: Message, target: bytes | None) -> str | None:
    if not post.is_wanted(sender, message):
        return None
    try:
        if target is not None:
            return _visit(core, request, target, lambda turn: post.receive(turn, sender, message))  # type: ignore[no-any-return]
    except NotFound:
        pass
    return post.missing(message)


def wait(call: Call, acts: waiting.Acts | None, horizon: int, seconds: float) -> Reply:
    """Wait for what the request follows. Given `acts`, stop as soon as adapters for those cannot move it on."""
    core, request = call.core, call.request._replace(arguments={})
    follow, address = request.follow, core.find(request)
    assert follow
    deadline = time.monotonic() + min(seconds, LONGEST_POLL_SECONDS)

    def report(turn: Turn) -> Reply:
        stalled = acts is not None and not waiting.will_move(turn, acts, turn.now + horizon)
        if stalled or turn.cell.is_done_with(follow.until) or time.monotonic() >= deadline or core.board.closed:
            return waiting.followed_view(turn, *follow) | {"stalled": stalled}
        return {"pause": CALL_POLL_SECONDS if turn.cell.waiting_on == "call" else LONGEST_POLL_SECONDS}

    with core.board.watching(address) as changed:
        while "pause" in (reply := core.act(request, address, Transition(lambda _: report, True, False))):
            changed.wait(min(reply["pause"], deadline - time.monotonic()))
            changed.clear()
    return reply


def watch(call: Call, after: int, seconds: float) -> Reply:
    """Wait until the cell has a commit after this one, or for `seconds`."""
    core = call.core
    address = core.find(call.request)
    with core.board.watching(address) as changed:
        if core.store.get(keys.OWNED + address + keys.COMMITS + keys.number(after + 1)) is None:
            changed.wait(min(seconds, LONGEST_POLL_SECONDS))
    return {}


def changes(call: Call, cursor: str | None, seconds: float) -> Reply:
    """Which of the tenant's cells have new commits since `cursor`. With `reset`, any of them may have."""
    board = call.core.board
    feed = board.feed = board.feed or Feed()
    addresses, cursor = feed.since(cursor, min(seconds, LONGEST_POLL_SECONDS))
    space = keys.space(call.request.tenant)
    cells = [address[len(space) :].hex() for address in addresses or () if address.startswith(space)]
    return {"cells": cells, "cursor": cursor, "reset": addresses is None}
