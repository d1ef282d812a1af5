"""Listing a tenant's timers."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

from cell_engine import checks, keys, upcoming
from cell_engine.answers import Answer
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand
from cell_engine.commands.listing import PAGE, After, PageLength, page_length
from cell_engine.outbox import Message
from cell_engine.port import Reader, get_many, rows
from cell_engine.turn import Turn, read_many
from cell_engine.upcoming import Timer
from cell_model import unpack
from cell_model.errors import Invalid

TIME_END = len(keys.TIMERS) + 8  # Where the time ends in a timer's key.


class TimerRow(Timer):
    """A timer, with its cell."""

    cell: str
    name: str | None
    overdue: bool


class TimersPage(Answer):
    """Some of a tenant's timers. A page may be short or empty and still have a `next`."""

    timers: list[TimerRow]
    next: str | None


class ListTimers(StoreCommand[TimersPage], name="timers"):
    """A page of the tenant's sleeps, deadlines, retries, delayed messages and schedules, soonest first."""

    role = "reader"
    route = "GET /timers"

    overdue: Annotated[bool, "Only those whose time has come."] = False
    after: After = None
    limit: PageLength = PAGE

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> TimersPage:
        store, space, now = holder.store, keys.space(request.tenant), holder.clock()
        # A message that leaves at once has a timer for the time 0, which is no wait.
        start = keys.number(1) if self.after is None else _position(self.after, space)
        found = rows(store, keys.TIMERS, start, keys.number(now + 1) if self.overdue else None)
        page = list(islice((key for key, _ in found if key.startswith(space, TIME_END)), page_length(self.limit)))
        following = None
        if len(page) == self.limit:
            following = (page[-1][len(keys.TIMERS) : TIME_END] + page[-1][TIME_END + len(space) :]).hex()
        return TimersPage(timers=list(_rows(store, page, now)), next=following)


def _position(after: str, space: bytes) -> bytes:
    if not checks.is_hex(checks.text(after, "`after`", checks.LABEL_BYTES)) or len(after) % 2:
        raise Invalid("`after` must be the `next` of the page before")
    given = bytes.fromhex(after)
    return given[:8] + space + given[8:] + b"\0"


def _rows(store: Reader, page: list[bytes], now: int) -> Iterator[Any]:
    places = [(*keys.split_timer(key), key) for key in page]
    wanted = [_row_key(due, address, key[TIME_END + len(address) :]) for due, address, key in places]
    fetched = get_many(store, wanted + [keys.HEADS + address for _, address, _ in places])
    heads = {address: head for _, address, _ in places if (head := fetched[keys.HEADS + address])}
    turns = {turn.cell.address: turn for turn in read_many(store, heads, now, operations=False)}
    for (due, address, _), key in zip(places, wanted, strict=True):
        if turn := turns.get(address):
            turn.fetched = fetched
            if timer := _timer(turn, due, key):
                yield {"cell": turn.cell.hex, "name": turn.cell.name, **timer, "overdue": due <= now}


def _row_key(due: int, address: bytes, tag: bytes) -> bytes:
    """The key of the operation or of the message that a timer is for."""
    if len(tag) == keys.ID_BYTES:
        return keys.OWNED + address + keys.OPERATIONS + tag
    return keys.message(address, due, int.from_bytes(tag))


def _timer(turn: Turn, due: int, key: bytes) -> Timer | None:
    """The timer as a list shows it, or None if it has fired since the index was read or only checks a lease."""
    if key.startswith(turn.cell.prefix + keys.OUTBOX):
        row = turn.get(key)
        return upcoming.of_message(Message(*unpack(row, turn.cell.chunks))) if row else None
    operation = turn.operation(key[-keys.ID_BYTES :])
    if operation is None or operation.closed:
        return None
    is_shown = due == operation.deadline or any(due == attempt.retry_at for attempt in operation.attempts[-1:])
    return upcoming.of_operation(operation, due) if is_shown else None
