"""What workers and waiting callers ask of the holder: offers of work, leases, and news of a cell or a tenant."""

import time
from typing import Any

from cell.core.board import ALARM
from cell.core.feed import Feed
from cell.core.registry import Call
from cell.core.request import LONGEST_POLL_SECONDS, Reply
from cell_engine import keys, leases, waiting
from cell_engine.commands import Transition
from cell_engine.messages import open_call
from cell_engine.port import rows
from cell_engine.state import READY
from cell_engine.turn import Turn, load

CALL_POLL_SECONDS = 0.02  # the cell that holds up a call is another than the one being watched


def offers(call: Call, acts: list[str], most: int, seconds: float, asker: str) -> Reply:
    found = call.core.board.ask(acts, call.scope, most, min(seconds, LONGEST_POLL_SECONDS), asker)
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
    if core.board.has_work(READY, call.scope):  # asked first, since running a cell can make an offer
        return {"idle": False}
    found = (
        key[len(keys.waiting(act)) :] for act in acts for key, _ in rows(core.store, keys.waiting(act, call.scope))
    )
    turns = (Turn(load(address, core.store), core.store, core.clock()) for address in found)
    return {"idle": not (any(waiting.has_work(turn, acts) for turn in turns) or core.board.has_work(READY, call.scope))}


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
        return {"pause": CALL_POLL_SECONDS if open_call(turn.cell) else LONGEST_POLL_SECONDS}

    with core.board.waiting_for(address) as changed:
        while "pause" in (reply := core.act(request, address, Transition(lambda _: report, True, False))):
            changed.wait(min(reply["pause"], deadline - time.monotonic()))
            changed.clear()
    return reply


def watch(call: Call, after: int, seconds: float) -> Reply:
    """Wait until the cell has a commit after this one, or for `seconds`."""
    core = call.core
    address = core.find(call.request)
    with core.board.waiting_for(address) as changed:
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
