"""What a worker asks of one cell: to take its operations, to report on them, and to wait for its events."""

from dataclasses import KW_ONLY
from typing import ClassVar

from cell_engine import checks
from cell_engine.answers import Answer, Row
from cell_engine.code import file_and_line
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand, Transition
from cell_engine.commands.effects import OutcomeValue
from cell_engine.lookup import find_attempt, find_operation
from cell_engine.operations import AttemptState, OperationState
from cell_engine.port import Change
from cell_engine.roles import Role
from cell_engine.rules import effects, inquiries, leases, retries, throttles
from cell_engine.rules.retries import RetryPolicy, check_policy
from cell_engine.turn import Turn
from cell_engine.waiting import will_move
from cell_model.errors import Invalid

LOGGED_CHARACTERS = 1000


class FaultPlace(Row):
    """Where an event faulted, for a log.

    A reason may quote the event, and a purge cannot reach a log. So only Python code has one, as it has tracebacks.
    """

    cell: str
    name: str | None
    event: str
    file: str | None
    line: int | None
    reason: str | None


def fault_places(turn: Turn) -> list[FaultPlace]:
    cell, places = turn.cell, []
    for ending in turn.faults:
        file, line = file_and_line(turn, ending.where) if ending.where else (None, None)
        reason = (ending.fault or "")[:LOGGED_CHARACTERS] if cell.goes_in_rounds else None
        event = ending.event.hex()
        places.append(FaultPlace(cell=cell.hex, name=cell.name, event=event, file=file, line=line, reason=reason))
    return places


class Visit(Answer):
    """What a worker is told of a cell that it has worked on."""

    cell: str
    name: str | None
    faults: list[FaultPlace]


def visit(turn: Turn) -> Visit:
    return Visit(cell=turn.cell.hex, name=turn.cell.name, faults=fault_places(turn))


class WorkerTransition(Transition[Visit, None]):
    """After each of these the cell runs on, and the request's taker takes its next operation."""

    role: ClassVar[Role] = "operator"
    advances = True

    def decide(self, turn: Turn) -> None:
        pass

    def report(self, turn: Turn, decision: None) -> Visit:
        return visit(turn)


class Claim(WorkerTransition, name="claim"):
    """Answer an offer: run the cell if it is ready, and take an operation."""


class Report(WorkerTransition):
    """What became of an attempt."""

    operation: str
    attempt: str
    _: KW_ONLY
    releases: bool = False  # The attempt had a place under its act's `concurrency`, and its adapter has ended.

    def decide(self, turn: Turn) -> None:
        operation = find_operation(turn, self.operation)
        attempt = find_attempt(turn, operation, self.attempt)
        self.conclude(turn, operation, attempt)
        if self.releases:
            throttles.release(turn, operation.record.act, attempt.id.hex())

    def conclude(self, turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
        raise NotImplementedError


class ReportOutcome(Report, name="report_outcome"):
    """The adapter returned."""

    value: OutcomeValue

    def conclude(self, turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
        effects.outcome(turn, operation, attempt, self.value)


class ReportFailure(Report, name="report_failure"):
    """The adapter knows that its effect did not happen."""

    reason: str

    def conclude(self, turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
        effects.fail(turn, operation, attempt, self.reason)


class ReportDoubt(Report, name="report_doubt"):
    """The worker gave up on the attempt without learning what happened."""

    reason: str
    overrunning: bool = False  # The adapter is still at work, so no retry may start yet.

    def conclude(self, turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
        if self.overrunning:
            turn.writes.update(leases.of_overrun(attempt.taker, attempt.id.hex()).row(turn.now))
        effects.doubt(turn, operation, attempt, self.reason, self.overrunning)


class ReportRetry(Report, name="report_retry"):
    """The adapter knows that its effect did not happen, and that it may work later."""

    reason: str
    after_ms: int | None
    policy: RetryPolicy

    def conclude(self, turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
        check_policy(self.policy)
        retries.try_later(turn, operation, attempt, self.policy, self.reason, self.after_ms)


class ReportFound(Report, name="report_found"):
    """The lookup found the outcome."""

    value: OutcomeValue

    def conclude(self, turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
        if attempt == operation.unsettled:
            effects.outcome(turn, operation, attempt, self.value)


class ReportNotFound(Report, name="report_not_found"):
    """The lookup gave no outcome: it knows that the effect is `absent`, or it could not tell."""

    absent: bool
    policy: RetryPolicy

    def conclude(self, turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
        check_policy(self.policy)
        handle = inquiries.absent if self.absent else inquiries.unanswered
        handle(turn, operation, attempt, self.policy)


class Wait(WorkerTransition, name="wait"):
    """Look whether the events that the request follows are done."""

    role = "submitter"

    # With `acts`, the caller is answered as soon as adapters for those cannot move the cell on.
    acts: dict[str, RetryPolicy] | None
    horizon_ms: int  # A sleep that ends later than this from now is not worth waiting for.
    last: bool  # The caller's time is up, so it is answered however things stand.

    def gives_up(self, turn: Turn) -> bool:
        return self.last or (self.acts is not None and not will_move(turn, self.acts, turn.now + self.horizon_ms))


class Acknowledgement(Answer):
    """The command is done, and there is nothing to tell."""


class RenewLease(StoreCommand[Acknowledgement], name="renew"):
    """Renew the lease of the request's taker, or end it. With `overrun`, it is the lease of that attempt's adapter."""

    role = "operator"

    alive: bool
    overrun: str | None = None
    places: dict[str, list[str]] | None = None  # By act, the attempts that keep their places under its `concurrency`.

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Acknowledgement:
        taker, now = _taker_of(request), holder.clock()
        lease = taker.lease
        if self.overrun is not None:
            lease = leases.of_overrun(lease.worker, checks.label(self.overrun, "an attempt"))
        writes = lease.row(now)
        if not self.alive:
            writes = dict.fromkeys(writes | lease.presence(now, [], None))
            writes |= leases.lapsed(holder.store, now, new_holder=False)
        holder.store.commit(Change({}, writes))
        for act, attempts in (self.places or {}).items():
            throttles.renew(holder.store, taker.pool, checks.act(act), attempts, now)
        return Acknowledgement()


class Announce(StoreCommand[Acknowledgement], name="announce"):
    """Say that the request's taker is alive, and which acts it serves."""

    role = "operator"

    acts: list[str]

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Acknowledgement:
        acts, tenant = [*map(checks.act, self.acts)], None if request.everyone else request.tenant
        holder.store.commit(Change({}, _taker_of(request).lease.presence(holder.clock(), acts, tenant)))
        return Acknowledgement()


def _taker_of(request: Request) -> effects.Taker:
    if request.taker is None:
        raise Invalid(f"`{request.command.command_name}` needs a taker, whose lease it is")
    checks.label(request.taker.lease.worker, "a worker's name")
    return request.taker
