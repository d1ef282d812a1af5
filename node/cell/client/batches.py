"""Streams that are sent in batches: the events of `submit_many`, and the rows of `settle`."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from cell.client.session import Session, check_seconds
from cell.durations import Duration
from cell.worker.steps import Flow
from cell_engine.commands.effects import ROW_IDS, ROW_VERDICTS, RefusedRow, Settle, Settlement
from cell_engine.commands.events import BATCH_EVENTS, BatchView, CountFaults, SubmitBatch
from cell_engine.values import to_noun
from cell_model import Noun, limits, measure, plain
from cell_model.errors import Conflict, Error, Invalid, Limit

BATCH_BYTES = 4 * limits.MIB


class Stream(NamedTuple):
    """The arguments of `submit_many`."""

    values: Iterable[Noun]
    nonce: str | None
    origin: str
    context: str | None
    queue_only: bool
    wait: Duration | None  # This is for the whole stream.
    progress: Callable[[int], None] | None = None


class _Tally:
    """What has become of a stream's events so far."""

    def __init__(self) -> None:
        self.admitted = self.duplicates = self.faulted = 0
        self.unfinished: list[CountFaults] = []  # The batches that had events left to run when they were answered.
        self._first_faults: dict[int, Error] = {}  # These are by the number of the batch's first event.

    @property
    def done(self) -> int:
        return self.admitted + self.duplicates

    def add_faults(self, first: int, count: int, fault: Error | None) -> None:
        self.faulted += count
        if fault:
            self._first_faults[first] = fault

    def refusal(self) -> Error | None:
        if not self._first_faults:
            return None
        fault = self._first_faults[min(self._first_faults)]
        if self.faulted == 1:
            return fault
        return type(fault)(f"{self.faulted:,} of {self.done:,} events faulted. The first: {fault}", **fault.details)


def submit_many(session: Session, cell: str, stream: Stream) -> Flow[BatchView]:
    if isinstance(stream.values, str | bytes | dict) or not isinstance(stream.values, Iterable):
        raise Invalid(f"`submit_many` needs a list or a stream of events, not {type(stream.values).__name__}")
    prefix, tally = os.urandom(16).hex() if stream.nonce is None else stream.nonce, _Tally()
    seconds = check_seconds(stream.wait, "wait")
    deadline = None if seconds is None else session.clock() + seconds
    try:
        for values in _batches(map(as_event, stream.values)):
            batch = SubmitBatch(values, prefix, tally.done + 1, stream.origin, stream.context, stream.queue_only)
            wait = 0 if stream.queue_only else None if deadline is None else max(0, deadline - session.clock())
            fields = yield from _submit_batch(session, cell, batch, wait, tally)
            if stream.progress:
                stream.progress(tally.done)
        for count_faults in tally.unfinished:
            faults = (yield session.request(count_faults, cell)).answer
            tally.add_faults(count_faults.first, faults.faulted, faults.refusal)
    except Error as error:
        message = f"{error}. {_way_on(error, prefix, tally.done)}" if tally.done else str(error)
        raise type(error)(message, **error.details, nonce=prefix, done=tally.done) from None
    # A repeat under a prefix that nobody else knew is only a request that was sent twice.
    duplicates = 0 if stream.nonce is None else tally.duplicates
    fields.update(admitted=tally.done - duplicates, duplicates=duplicates, faulted=tally.faulted, nonce=prefix)
    return session.accept(BatchView(**fields).with_refusal(tally.refusal()))


def _way_on(error: Error, prefix: str, done: int) -> str:
    """How to add the rest of a stream. The same stream again helps only if the cause was not in the stream."""
    before = "The event before it is in" if done == 1 else f"The {done:,} events before it are in"
    if isinstance(error, Conflict):
        return (
            f"{before}. The nonce {prefix!r} was used for a stream that differs from here on, so leave out the "
            f"first {done:,} and submit the rest under a new nonce"
        )
    return f"{before}. Put that right, and then submit them all under the nonce {prefix!r}, which adds only the rest"


def _submit_batch(
    session: Session, cell: str, batch: SubmitBatch, wait: float | None, tally: _Tally
) -> Flow[dict[str, Any]]:
    """It returns the fields of the cell's view."""
    first, last = yield from session.see_through(batch, cell, wait)
    tally.admitted, tally.duplicates = tally.admitted + first.admitted, tally.duplicates + first.duplicates
    if stopped := first.raw.pop("stopped"):
        raise Error.from_json(stopped)
    if batch.queue_only or (last is first and first.status == "idle"):
        tally.add_faults(batch.first, first.faulted, first.refusal)
    else:  # Any process may run the rest, at any time, so their faults are counted from history at the end.
        tally.unfinished.append(CountFaults(batch.prefix, batch.first, len(batch.values), batch.origin))
    fields: dict[str, Any] = last.raw
    return fields


def _batches(values: Iterable[Noun]) -> Iterator[list[Noun]]:
    """There is always at least one. Whatever stops the values is raised after those before it have been given."""
    batch: list[Noun] = []
    size = given = 0
    try:
        for value in values:
            try:
                copy, value_size = _measured_copy(value)
            except (Invalid, Limit) as error:
                number = given + len(batch) + 1
                raise type(error)(f"event {number}: {error}", number=number) from None
            batch.append(copy)
            size += value_size
            if len(batch) == BATCH_EVENTS or size >= BATCH_BYTES:
                yield batch
                given, batch, size = given + len(batch), [], 0
    except Exception:
        if batch:
            yield batch
        raise
    if batch or not given:
        yield batch


def _measured_copy(value: Any) -> tuple[Noun, int]:
    """It is copied because a generator may change one object and yield it again."""
    try:
        size, _ = measure(value, limits.NESTING)
    except Invalid:
        size, _ = measure(value := to_noun(value), limits.NESTING)
    if size > limits.VALUE_BYTES:
        raise Limit(f"it is {size:,} bytes, and the limit is 16 MiB")
    return plain(value), size


def settle(session: Session, rows: Iterable[Any]) -> Flow[Settlement]:
    done, refused, remaining = 0, list[RefusedRow](), iter(rows)
    while batch := [*islice(remaining, BATCH_EVENTS)]:
        answer = yield from session.ask(Settle([*map(_needed_fields, batch)]))
        refused += [RefusedRow(row=done + each.row, code=each.code, error=each.error) for each in answer.refused]
        done += len(batch)
    return Settlement(settled=done - len(refused), refused=refused)


def _needed_fields(row: Any) -> dict[str, Any] | None:
    """A row of `pending` also has the operation's arguments, which may be large."""
    return {name: row[name] for name in (*ROW_IDS, *ROW_VERDICTS) if name in row} if isinstance(row, dict) else None


def as_event(value: Any) -> Noun:
    """A dataclass or a pydantic model is stored with its class's name, which `receive` matches."""
    if not (hasattr(value, "__dataclass_fields__") or hasattr(value, "__pydantic_fields__")):
        return value
    from cell.python.conversion import encode_event

    return encode_event(value)
