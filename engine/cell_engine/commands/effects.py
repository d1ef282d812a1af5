"""Commands by which a person, or a worker in another language, carries out effects and settles them."""

from dataclasses import KW_ONLY, replace
from typing import Annotated, Any, Self

from cell_engine import views
from cell_engine.answers import SOMETIMES, Answer, Receipt, Row
from cell_engine.commands.base import (
    REFUSALS,
    Action,
    Holder,
    Progress,
    Request,
    StoreCommand,
    Stored,
    Transition,
    find_target,
)
from cell_engine.lookup import find_attempt, find_operation
from cell_engine.operations import AttemptState, OperationState
from cell_engine.roles import Caller
from cell_engine.rules import effects, unchanged
from cell_engine.turn import Turn
from cell_engine.views import ActionView, View
from cell_model import Noun, plain
from cell_model.errors import Conflict, Denied, Error, Invalid

OPERATOR = "operator"
ROUTE = "POST /cells/{cell}/operations/{operation}/"

Person = Annotated[str | None, "Recorded after the credential's name."]
OutcomeValue = Annotated[Noun, Stored("the outcome")]
IfUnsettled = Annotated[bool, "Refuse it if the attempt has been settled or retried meanwhile."]


class Take(Transition[View, OperationState | Error], name="take"):
    """Record an attempt. Only then carry out the effect, and report with `outcome` or `fail`."""

    role = "operator"
    route = ROUTE + "take"

    operation: str
    _: KW_ONLY
    taker: Person = None

    def on_behalf_of(self, caller: Caller) -> Self:
        return replace(self, taker=caller.person(self.taker))

    def decide(self, turn: Turn) -> OperationState | Error:
        operation = find_operation(turn, self.operation)
        taker = OPERATOR if self.taker is None else self.taker
        return effects.take(turn, operation, taker) or _too_late(turn, operation)

    def runs_on(self, decision: OperationState | Error) -> bool:
        return isinstance(decision, Error)

    def report(self, turn: Turn, decision: OperationState | Error) -> View:
        return views.view(turn).with_refusal(decision) if isinstance(decision, Error) else views.view(turn, decision)


def _too_late(turn: Turn, operation: OperationState) -> Error:
    if operation.record.act in turn.cell.grants:
        return Conflict("the operation's time-out has passed, so it has failed")
    return Denied(f"`{operation.record.act}` is no longer granted, so the invocation faults")


def _find(turn: Turn, operation: str, attempt: str, if_unsettled: bool) -> tuple[OperationState, AttemptState]:
    found = find_operation(turn, operation)
    taken = find_attempt(turn, found, attempt)
    if if_unsettled:
        unchanged.require_unsettled(found, taken)
    return found, taken


class Outcome(Action, name="outcome"):
    """Record that the effect happened, and run on."""

    role = "operator"
    route = ROUTE + "outcome"
    advances = True

    operation: str
    attempt: str
    value: OutcomeValue
    _: KW_ONLY
    if_unsettled: IfUnsettled = False

    def act(self, turn: Turn) -> None:
        operation, attempt = _find(turn, self.operation, self.attempt, self.if_unsettled)
        effects.outcome(turn, operation, attempt, self.value)


class Fail(Action, name="fail"):
    """Record that the effect definitely did not happen. `run`, or a worker, goes on."""

    role = "operator"
    route = ROUTE + "fail"

    operation: str
    attempt: str
    reason: str
    _: KW_ONLY
    if_unsettled: IfUnsettled = False

    def act(self, turn: Turn) -> None:
        operation, attempt = _find(turn, self.operation, self.attempt, self.if_unsettled)
        effects.fail(turn, operation, attempt, self.reason)


class Retry(Action, name="retry"):
    """Offer the operation again, accepting that its effect may then happen twice."""

    role = "operator"
    route = ROUTE + "retry"

    operation: str
    attempt: str
    _: KW_ONLY
    if_unsettled: IfUnsettled = False

    def act(self, turn: Turn) -> None:
        operation, attempt = _find(turn, self.operation, self.attempt, self.if_unsettled)
        effects.retry(turn, operation, attempt)


class Approve(Transition[ActionView, bool | Error], name="approve"):
    """Let an operation that waits for approval go ahead."""

    role = "operator"
    route = ROUTE + "approve"
    advances = True

    operation: str
    _: KW_ONLY
    by: Person = None

    def on_behalf_of(self, caller: Caller) -> Self:
        return replace(self, by=caller.person(self.by))

    def decide(self, turn: Turn) -> bool | Error:
        operation = find_operation(turn, self.operation)
        is_approved = effects.approve(turn, operation, OPERATOR if self.by is None else self.by)
        return bool(turn.records) if is_approved else _too_late(turn, operation)

    def report(self, turn: Turn, decision: bool | Error) -> ActionView:
        answer = ActionView(**views.action_fields(turn, changed=decision is not False))
        return answer.with_refusal(decision if isinstance(decision, Error) else None)


class Deny(Action, name="deny"):
    """Refuse an operation that waits for approval. The program can catch that."""

    role = "operator"
    route = ROUTE + "deny"
    advances = True

    operation: str
    reason: str | None = None

    def act(self, turn: Turn) -> None:
        effects.deny(turn, find_operation(turn, self.operation), self.reason)


class RefusedRow(Row):
    """A row of `settle` that was refused. Rows are counted from 1."""

    row: int
    code: str
    error: str


class Settlement(Answer):
    """What became of the rows of `settle`."""

    settled: int
    refused: list[RefusedRow]
    receipts: list[Receipt] = SOMETIMES


class Settle(StoreCommand[Settlement], name="settle"):
    """Settle many attempts, of any cells, under one sync. A row that is refused does not stop the others."""

    role = "operator"
    writes = True

    rows: Annotated[list[Noun], Stored("a row", many=True)]

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Settlement:
        refused = []
        for number, row in enumerate(map(plain, self.rows), 1):
            try:
                transition = _transition_of(row)
                holder.apply(request, find_target(holder.store, request._replace(cell=row["cell"])), transition)
            except REFUSALS as error:
                refused.append(RefusedRow(row=number, code=error.code, error=str(error)))
        return Settlement(settled=len(self.rows) - len(refused), refused=refused)


ROW_IDS = ("cell", "operation", "attempt")
ROW_VERDICTS = ("value", "reason", "retry")


def _transition_of(row: Any) -> Action:
    if not isinstance(row, dict) or not all(isinstance(row.get(id), str) for id in ROW_IDS):
        raise Invalid(
            'a row needs "cell", "operation" and "attempt", as `cell pending` gives them for a taken operation'
        )
    if sum(verdict in row for verdict in ROW_VERDICTS) != 1 or row.get("retry", True) is not True:
        raise Invalid('a row needs exactly one of "value" (the outcome), "reason" (a failure) and "retry": true')
    if "value" in row:
        return Outcome(row["operation"], row["attempt"], row["value"])
    if "reason" in row:
        return Fail(row["operation"], row["attempt"], row["reason"])
    return Retry(row["operation"], row["attempt"])
