"""What a cell looks like from outside: its status, what it waits on, and the command that moves it on.

A turn is sealed before it is looked at.
"""

from typing import Any, Literal, cast

from cell_engine import head
from cell_engine.acts import WaitStatus, act_named
from cell_engine.answers import SOMETIMES, Answer, Receipt, Row
from cell_engine.code import file_and_line
from cell_engine.head import Ending, WorkflowEnding
from cell_engine.history import reading
from cell_engine.history.fold import CANCELLED
from cell_engine.inbox import event_at, nonce_row
from cell_engine.operations import OperationState
from cell_engine.part import Part
from cell_engine.rounds.acts import shown_grants
from cell_engine.rules.leases import is_running
from cell_engine.statuses import BY_URGENCY, CellStatus, cell_status, status_unless_running
from cell_engine.turn import Turn
from cell_engine.upcoming import Timer, timers
from cell_engine.workers import unserved
from cell_model import Noun
from cell_model.errors import BY_CODE, Error
from cell_rune import excerpt

Status = Literal[CellStatus, "queued", "received", "unread", "cancelled"]  # The last four are of one event.
LifecycleName = Literal["active", "paused", "retired"]


class Head(Row):
    """A cell's latest commit."""

    index: int
    commit: str


class OpenOperation(Row):
    """An operation that is not settled."""

    operation: str
    attempt: str | None
    event: str
    act: str
    arguments: Noun
    status: WaitStatus
    taker: str | None
    at: int
    deadline: int | None
    doubt: str | None
    attempts: int  # How many have been made.
    retry_at: int | None  # When it is next tried or looked up, if that is to happen by itself.
    retry_reason: str | None  # Why its latest attempt did not happen.


class View(Answer):
    """A cell, as a command left it."""

    cell: str
    name: str | None
    program: str | None
    key: str | None
    version: int | None
    ending: WorkflowEnding | None
    lifecycle: LifecycleName
    status: Status
    state: Noun
    head: Head
    progress: Noun
    timers: list[Timer]
    fault: str | None
    queued: int
    emitted: list[Noun]
    reply: Noun
    operation: str | None
    attempt: str | None
    act: str | None
    arguments: Noun
    pending: list[OpenOperation]
    next: str | None
    receipt: Receipt = SOMETIMES

    def part(self) -> Part:
        """The state, to be read piece by piece."""
        return Part(self.raw["state"])


class EventView(View):
    """A cell as one event's sender sees it: the status, state, reply, emits and fault are that event's own."""

    event: str
    nonce: str
    duplicate: bool


class EventFault(Row):
    """An event that faulted."""

    event: str
    reason: str


class ActionView(View):
    """A cell after an operator's command, with whether that changed anything, and the faults of the events it ran."""

    changed: bool
    faults: list[EventFault]


class Place(Row):
    """A place in a program's source."""

    code: str
    file: str
    line: int
    column: int | None


class Inspection(View):
    """A cell, with all that its latest invocation emitted, and the terms that it runs under."""

    event: str | None  # The event at the front of the inbox.
    admitted_at: int | None  # The index of the commit that admitted it.
    reason: str | None
    pausing: bool
    cancelling: bool  # A cancel waits for an effect to settle, or for the `undo` blocks.
    undelivered: str | None
    half_done: list[int]
    fault_count: int  # How many of its faults are listed until they are dismissed.
    grants: dict[str, str]
    steps: int
    file: str
    code: str
    waiting_at: Place | None
    unserved: str | None  # It says so if no live worker serves the act that the cell waits for.


def operation_status(turn: Turn, operation: OperationState) -> WaitStatus:
    attempt = operation.unsettled
    return "running" if attempt and is_running(turn, attempt) else status_unless_running(turn.cell, operation)


def status_of(turn: Turn) -> CellStatus:
    waits = {operation_status(turn, operation) for operation in turn.cell.open.values()}
    return cell_status(turn.cell, min(waits, key=BY_URGENCY.index, default=None))


def describe_operation(turn: Turn, operation: OperationState) -> OpenOperation:
    attempt, asked = operation.unsettled, operation.record
    waited_on = attempt or operation.deferred
    return OpenOperation(
        operation=operation.id.hex(),
        attempt=attempt.id.hex() if attempt else None,
        event=asked.event.hex(),
        act=asked.act,
        arguments=asked.arguments,
        status=operation_status(turn, operation),
        taker=attempt.taker if attempt else None,
        at=attempt.at if attempt else operation.at,
        deadline=operation.deadline,
        doubt=attempt.doubt if attempt else None,
        attempts=operation.tried,
        retry_at=waited_on.retry_at if waited_on else None,
        retry_reason=operation.attempts[-1].deferral if operation.attempts else None,
    )


def most_urgent(waits: list[OpenOperation]) -> OpenOperation | None:
    if len(waits) > 1:
        return min(waits, key=lambda wait: BY_URGENCY.index(wait["status"]))
    return waits[0] if waits else None


def next_command(turn: Turn, wait: OpenOperation | None) -> str | None:
    cell = turn.cell
    status = wait["status"] if wait else None
    if wait and status == "unknown-outcome":
        return f"cell outcome {cell.hex} {wait.operation} {wait.attempt} VALUE"
    if cell.stranded and cell.lifecycle == "paused":
        return f"cell upgrade {cell.hex} FILE"
    if cell.lifecycle == "paused" or cell.held:
        return f"cell resume {cell.hex}"
    if cell.stuck or cell.held_back:
        return f"cell redrive {cell.hex}"
    if cell.is_round_due:
        return "cell work MODULE:APP"  # Only a worker that has the program's code can run it.
    if wait is None or (cell.receives and cell.must_search):
        return f"cell run {cell.hex}" if cell.current else None
    if status == "awaiting-approval":
        return f"cell approve {cell.hex} {wait.operation}"
    if status in ("running", "retrying"):
        return f"cell run {cell.hex} --wait 60"
    seconds = max(0, (wait.deadline or 0) - turn.now) // 1000 + 5
    return act_named(wait.act).next_command.format(cell=cell.hex, operation=wait.operation, seconds=seconds)


def view(turn: Turn, first: OperationState | None = None) -> View:
    return View(**view_fields(turn, first))


def view_fields(turn: Turn, first: OperationState | None = None) -> dict[str, Any]:
    """The fields of `View`, for the answers that add to it. `first` defaults to the first open operation."""
    cell = turn.cell
    pending: list[OpenOperation] = []
    urgent = front = None
    if cell.open:
        pending = [describe_operation(turn, operation) for operation in cell.under_way()]
        urgent = most_urgent(pending)
        front = describe_operation(turn, first) if first else pending[0]
    return {
        "cell": cell.hex,
        "name": cell.name,
        "program": cell.program,
        "key": cell.key,
        "version": cell.version,
        "ending": cell.ending,
        "lifecycle": cell.lifecycle,
        "status": cell_status(cell, urgent["status"] if urgent else None),
        "state": cell.state,
        "head": Head(index=cell.index, commit=cell.commit.hex()),
        "progress": cell.progress,
        "timers": timers(turn),
        "fault": cell.fault,
        "queued": cell.queued,
        "emitted": turn.emitted,
        "reply": cell.last.reply if cell.last and not cell.live else None,
        "operation": front and front.operation,
        "attempt": front and front.attempt,
        "act": front and front.act,
        "arguments": front and front.arguments,
        "pending": pending,
        "next": next_command(turn, front if first else urgent),
    }


def action_fields(turn: Turn, changed: bool) -> dict[str, Any]:
    """The fields of `ActionView`."""
    faults = [EventFault(event=ending.event.hex(), reason=ending.fault or "") for ending in turn.faults]
    return view_fields(turn) | {"changed": changed, "faults": faults}


def inspection(turn: Turn) -> Inspection:
    cell = turn.cell
    live, waiting_at = cell.live, None
    latest = live or cell.last
    if live and live.code and live.line:
        file = (live.rounds and live.rounds.file) or live.code.file
        file, line = file_and_line(turn, head.Place(live.code.source, file, live.line, 0))
        waiting_at = Place(code=live.code.source.hex(), file=file, line=line, column=live.column)
    fields = view_fields(turn)
    fields["emitted"] = reading.emitted(turn, latest.emits if latest else None)
    return Inspection(
        **fields,
        event=cell.current.id.hex() if cell.current else None,
        admitted_at=cell.current.admitted if cell.current else None,
        reason=cell.reason,
        pausing=cell.pausing,
        cancelling=bool(live and live.cancel),
        undelivered=cell.bounced,
        half_done=cell.half_done,
        fault_count=cell.faults,
        grants=shown_grants(cell.grants),
        steps=cell.steps,
        file=cell.code.file,
        code=cell.code.source.hex(),
        waiting_at=waiting_at,
        unserved=unserved(turn),
    )


def event_view(turn: Turn, nonce_key: bytes, nonce: str, duplicate: bool) -> EventView:
    cell, fields, error = turn.cell, view_fields(turn), None
    bound = nonce_row(turn, nonce_key)
    assert bound
    admitted, finished, fate = bound.admitted, bound.finished, bound.fate
    if finished is not None and not fate:
        then = cell if finished == cell.index else reading.at(turn, finished).cell
        ending = cast(Ending, then.last)
        event = ending.event
        status = CANCELLED if ending.code == CANCELLED else "idle"
        fields.update(status=status, state=then.state, reply=ending.reply, fault=ending.fault)
        fields["emitted"] = reading.emitted(turn, ending.emits)
        error = None if ending.fault is None else refusal(turn, ending)
    elif cell.live and cell.live.admitted == admitted:
        event = cell.live.id
        fields.update(
            fault=cell.last.fault if cell.last and cell.stuck else None, emitted=reading.emitted(turn, cell.live.emits)
        )
    else:
        event = reading.identify(cell, event_at(turn, admitted))
        # The first sender of an event that came just too late is told what any other is: that it was accepted.
        status = fate if fate and (duplicate or fate == "received") else "queued"
        fields.update(status=status, fault=cell.held_back and cell.held_back.reason, reply=None, emitted=[])
    return EventView(**fields, event=event.hex(), nonce=nonce, duplicate=duplicate).with_refusal(error)


def refusal(turn: Turn, ending: Ending) -> Error:
    """A recorded fault as its sender is told of it. It travels in the answer, since the command did take effect."""
    message = ending.fault or ""
    details: dict[str, Any] = {"cell": turn.cell.hex, "event": ending.event.hex(), "fault": ending.fault}
    if ending.where:
        source, file, line, column = ending.where
        message += "\n" + (excerpt(turn.code(source).decode(), file, line, column) if source else f"at {file}:{line}")
        file, line = file_and_line(turn, ending.where)
        details |= {"file": file, "line": line, "column": column}
    return BY_CODE[ending.code or ""](message, **details)
