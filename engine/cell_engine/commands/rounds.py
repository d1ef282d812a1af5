"""Commands by which a worker runs Python programs, and by which their owner deploys them."""

from typing import Any, Self

from cell_engine import checks, keys
from cell_engine.answers import Answer
from cell_engine.commands.base import Holder, Progress, Query, Request, StoreCommand, Transition
from cell_engine.commands.working import Acknowledgement, ReportOutcome, Visit, visit
from cell_engine.head import Code
from cell_engine.history import reading
from cell_engine.operations import AttemptState, OperationState
from cell_engine.programs import deploying, versions
from cell_engine.rounds import reading as past
from cell_engine.rounds import resuming, rules
from cell_engine.rounds.protocol import PastRound, Start, Stop
from cell_engine.rules import grants
from cell_engine.turn import Turn
from cell_engine.values import freeze_given
from cell_model import Chunks, Noun, limits
from cell_model import records as r


class DeployPython(StoreCommand[Acknowledgement], name="deploy_python"):
    """Deploy a program whose code stays with its workers. A tenant cannot, as it could reach the owner's steps."""

    writes = True

    name: str
    is_workflow: bool
    allow: list[str]
    ask: list[str]
    keep: str | None
    argument: str | None = None  # The JSON Schema of a workflow's argument.

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Acknowledgement:
        space, name = keys.space(request.tenant), versions.check_name(self.name)
        latest = versions.latest(holder.store, space, name)
        # While a new version is rolled out, the workers that still have the old one need its steps.
        granted = (latest.grants if latest else {}) | grants.table(self.allow, self.ask)
        proposal = deploying.Proposal(
            name,
            self.is_workflow,
            Code(b"", b"", ""),
            contents={},
            grants=dict(sorted(granted.items())),
            keep=self.keep,
            argument=self.argument,
        )
        deploying.deploy(holder.store, space, proposal, holder.clock(), request.confined)
        return Acknowledgement()


class ReportRound(Transition[Visit, bool], name="report_round"):
    """What a round did. It is ignored if the cell has moved on without it."""

    role = "operator"
    advances = True

    stop: Stop

    def with_frozen_values(self, chunks: Chunks) -> Self:
        def frozen(value: Any) -> Any:
            return freeze_given(value, chunks, limits.STATE_BYTES, "a value")

        stop, ending = self.stop, self.stop.ending
        return type(self)(
            stop._replace(
                outputs=[output._replace(arguments=frozen(output.arguments)) for output in stop.outputs],
                progress=[*map(frozen, stop.progress)],
                ending=ending and ending._replace(state=frozen(ending.state), reply=frozen(ending.reply)),
            )
        )

    def decide(self, turn: Turn) -> bool:
        resuming.resume_if_matched(turn, self.stop)
        return rules.report(turn, self.stop)

    def runs_on(self, decision: bool) -> bool:
        return decision

    def report(self, turn: Turn, decision: bool) -> Visit:
        return visit(turn)


class ReportOutcomeAndRound(ReportOutcome):
    """An outcome, and the round that its worker has already run on it. One commit then does for both.

    The round is left out unless this outcome is all that the code has to be told.
    """

    stop: Stop

    def conclude(self, turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
        was_awaited = attempt == operation.unsettled
        super().conclude(turn, operation, attempt)
        cell = turn.cell
        rounds = cell.current.rounds if cell.current else None
        if was_awaited and rounds and rounds.answered == [operation.id] and not cell.is_cancel_pending:
            turn.seal()
            rules.report(turn, self.stop)


class RoundsPage(Answer):
    """Some of a cell's rounds, in order. `starts` has what each invocation that begins among them started from."""

    cell: str
    rounds: list[Noun]  # Each is the row of a `PastRound`.
    starts: list[Noun]  # Each is the row of a `Start`.
    loose_before: int  # This and `stuck_round` are of the live invocation.
    stuck_round: Noun  # If it is stuck on a difference, this is the row of the `Task` that could not be run.
    next: int | None
    end: int | None  # The commit after the last that was read, if any was. Unlike `next`, it may not exist yet.
    loosened: dict[str, int]  # By event, `loose_before` as a loose redrive among these commits set it.
    results: dict[str, list[Noun]]  # By the id of the round that gave them, the state and the reply.


class ReadRounds(Query[RoundsPage], name="rounds"):
    """The rounds from the commit `first` on, or with None those of the live invocation."""

    role = "operator"

    first: int | None

    def read(self, turn: Turn) -> RoundsPage:
        cell, live = turn.cell, turn.cell.live
        first = live.started if live and self.first is None else self.first
        commits = [] if first is None else past.commits_from(turn, checks.count(first, "`first`"))
        found = [(commit, each) for commit in commits if (each := past.round_in(turn, commit))]
        rounds = live.rounds if live else None
        return RoundsPage(
            cell=cell.hex,
            rounds=[each for _, each in found],
            starts=[_start(turn, commit, each) for commit, each in found if each.number == 0],
            loose_before=rounds.loose_before if rounds else 0,
            stuck_round=rules.next_task(turn) if rounds and rounds.differs else None,
            next=commits[-1].number + 1 if commits and commits[-1].number < cell.index else None,
            end=commits[-1].number + 1 if commits else None,
            loosened={
                fact.event.hex(): _rounds_before(turn, commit)
                for commit in commits
                for fact in commit.records
                if type(fact) is r.Resumption and fact.loose
            },
            results={
                each.id: [fact.state, fact.reply]
                for commit, each in found
                for fact in commit.records
                if type(fact) is r.Result and fact.event.hex() == each.event
            },
        )


def _rounds_before(turn: Turn, commit: r.Commit) -> int:
    current = reading.at(turn, commit.number - 1).cell.current
    return current.rounds.count if current and current.rounds else 0


def _start(turn: Turn, commit: r.Commit, first_round: PastRound) -> Start:
    live = turn.cell.live
    is_live = live and live.id.hex() == first_round.event and commit.number >= (live.started or 0)
    then = turn if is_live else reading.at(turn, commit.number - 1)
    assert then.cell.current
    return rules.start_of(then, then.cell.current)
