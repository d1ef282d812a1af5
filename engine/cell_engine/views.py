"""What a cell looks like from outside: its status, what it waits on, and the command that moves it on.

A turn is sealed before it is looked at.
"""

from typing import Any

from cell_engine.acts import act_named
from cell_engine.history import reading
from cell_engine.history.fold import CANCELLED, nonce_row
from cell_engine.leases import is_running
from cell_engine.operations import OperationState
from cell_engine.state import Ending
from cell_engine.turn import Turn
from cell_model import Noun
from cell_rune import excerpt

# A cell with several open operations has the status that most needs a person.
WAITS = ("unknown-outcome", "awaiting-approval", "awaiting-executor", "running", "sleeping")
STATUSES = ("idle", "ready", *WAITS)


def operation_status(turn: Turn, operation: OperationState) -> str:
    if attempt := operation.unsettled:
        return "running" if is_running(turn, attempt) else "unknown-outcome"
    if turn.cell.needs_approval(operation):
        return "awaiting-approval"
    return operation.act.status


def describe_operation(turn: Turn, operation: OperationState) -> dict[str, Any]:
    attempt = operation.unsettled
    return {
        "operation": operation.id.hex(),
        "attempt": attempt and attempt.id.hex(),
        "act": operation.record.act,
        "arguments": operation.record.arguments,
        "status": operation_status(turn, operation),
        "taker": attempt and attempt.taker,
        "at": attempt.at if attempt else operation.at,
        "deadline": None if operation.attempts else operation.record.deadline,
        "doubt": attempt and attempt.doubt,
    }


def next_command(turn: Turn, wait: dict[str, Any] | None) -> str | None:
    cell = turn.cell
    status = wait and wait["status"]
    if wait and status == "unknown-outcome":
        return f"cell outcome {cell.hex} {wait['operation']} {wait['attempt']} VALUE"
    if cell.stranded and cell.lifecycle == "paused":
        return f"cell upgrade {cell.hex} FILE"
    if cell.lifecycle == "paused" or cell.held:
        return f"cell resume {cell.hex}"
    if wait is None:
        return f"cell run {cell.hex}" if cell.current else None
    if status == "awaiting-approval":
        return f"cell approve {cell.hex} {wait['operation']}"
    if status == "running":
        return f"cell run {cell.hex} --wait 60"
    seconds = max(0, (wait["deadline"] or 0) - turn.now) // 1000 + 5
    return act_named(wait["act"]).next_command.format(cell=cell.hex, operation=wait["operation"], seconds=seconds)


NO_OPERATION = {"operation": None, "attempt": None, "act": None, "arguments": None}


def view(turn: Turn, emitted: list[Noun] | None = None, first: OperationState | None = None) -> dict[str, Any]:
    """`emitted` defaults to what this turn emitted, and `first` to the first open operation."""
    cell = turn.cell
    last, live = cell.last, cell.live
    pending, urgent, front = [], None, NO_OPERATION
    if cell.open:
        pending = [describe_operation(turn, operation) for operation in cell.open.values()]
        urgent = min(pending, key=lambda wait: WAITS.index(wait["status"]))
        front = describe_operation(turn, first) if first else pending[0]
    return {
        "cell": cell.hex,
        "name": cell.name,
        "lifecycle": cell.lifecycle,
        "status": urgent["status"] if urgent else "ready" if cell.current else "idle",
        "state": cell.state,
        "head": {"index": cell.index, "commit": cell.commit.hex()},
        "fault": cell.fault,
        "queued": cell.queued,
        "emitted": turn.emitted if emitted is None else emitted,
        "reply": last.reply if last and not live else None,
        "operation": front["operation"],
        "attempt": front["attempt"],
        "act": front["act"],
        "arguments": front["arguments"],
        "pending": pending,
        "next": next_command(turn, front if first else urgent),
    }


def inspection(turn: Turn) -> dict[str, Any]:
    """The view, with all that the latest invocation emitted, and the terms that the cell runs under."""
    cell = turn.cell
    live = cell.live
    latest = live or cell.last
    return view(turn, reading.emitted(turn, latest and latest.emits)) | {
        "reason": cell.reason,
        "pausing": cell.pausing,
        "undelivered": cell.bounced,
        "half_done": cell.half_done,
        "grants": cell.grants,
        "steps": cell.steps,
        "file": cell.code.file,
        "code": cell.code.source.hex(),
        "waiting_at": live and live.code and live.line and {
            "code": live.code.source.hex(), "file": live.code.file, "line": live.line, "column": live.column,
        },
    }  # fmt: skip


def event_view(turn: Turn, nonce_key: bytes) -> dict[str, Any]:
    """The view as one event's sender sees it: the status, state, reply, emits and fault are that event's own."""
    cell = turn.cell
    bound = nonce_row(turn, nonce_key)
    assert bound
    _, admitted, finished = bound
    if finished is None:
        live = cell.live
        if live and live.admitted == admitted:
            return view(turn, reading.emitted(turn, live.emits)) | {"event": live.id.hex(), "fault": None}
        event = reading.identify(cell, turn.commit_at(admitted).records[0])
        return view(turn, []) | {"event": event.hex(), "status": "queued", "fault": None, "reply": None}
    then = cell if finished == cell.index else reading.at(turn, finished).cell
    ending = then.last
    assert ending
    shown = view(turn, reading.emitted(turn, ending.emits))
    shown["event"], shown["state"], shown["reply"] = ending.event.hex(), then.state, ending.reply
    shown["status"], shown["fault"] = CANCELLED if ending.code == CANCELLED else "idle", ending.fault
    if ending.fault is not None:
        shown["refusal"] = refusal(turn, ending)
    return shown


def refusal(turn: Turn, ending: Ending) -> dict[str, Any]:
    """A recorded fault as its sender is told of it. It travels in the reply, since the command did take effect."""
    message = ending.fault or ""
    details: dict[str, Noun] = {"cell": turn.cell.hex, "event": ending.event.hex(), "fault": ending.fault}
    if ending.where:
        source, file, line, column = ending.where
        message += "\n" + excerpt(turn.code(source).decode(), file, line, column)
        details |= {"file": file, "line": line, "column": column}
    return {"code": ending.code, "error": message, **details}
