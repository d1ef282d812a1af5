"""Running an invocation's rounds: new ones, whose outputs are reported, and past ones, which must come out the same."""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cell.log import log
from cell.python import places
from cell.python.execution import Asked, Body, Execution
from cell.python.functions import ActFailed
from cell.worker.adapters import Failed
from cell.worker.interrupts import is_interruption
from cell_engine.acts import RECEIVE, SEND, SPAWN
from cell_engine.history.matching import SHOWN_CHARACTERS, Question, spell
from cell_engine.rounds.protocol import CANCEL, Earlier, Ending, Given, Output, PastRound, Start, Stop, Task, Where
from cell_model import Noun, pack
from cell_model.jsontext import to_json

WAYS_ON = (
    "Nothing has run. A worker with the earlier code, or one whose change is behind `cell.patched`, carries on by "
    "itself. If the two are the same effect, `cell redrive --loose` matches by the act's name alone"
)
NOT_REDRIVEN = "Nothing has run. If the two are the same effect, `cell redrive --loose` matches by the act's name alone"
REASON_LENGTH = 2000
MESSAGES = (SEND, SPAWN)
CODE_ERRORS = (Exception, SystemExit, KeyboardInterrupt)  # asyncio lets the last two out of a task and its loop.


class Different(Exception):
    """The code does not ask for what was recorded."""

    def __init__(self, asked: str, recorded: str, where: Where | None) -> None:
        super().__init__(f"the code now asks for {asked}, where history has {recorded}")
        self.where = where


class Invocation:
    def __init__(self, start: Start, body: Body, is_workflow: bool) -> None:
        self.execution = Execution(start, body)  # type: ignore[abstract]  # It has no sockets or pipes.
        self._is_workflow = is_workflow
        self.rounds = 0
        self.last_round = ""  # The id of the last round that it has run.
        self.round_ids: set[str] = set()  # The ids of all that it has run.
        self.read_until: int | None = None  # If it was rebuilt, it has run all its rounds before this commit.
        self._next_number = 0
        self._held_sends: list[Asked] = []

    def run(self, task: Task, id: str) -> Stop:
        """Run a new round. If it ends in a bug, the invocation is of no further use."""
        execution, ending, where = self.execution, None, None
        try:
            outputs = [*map(self._numbered, self._run_round(id, task.now, task.answers, None))]
            ending, where = self._ending()
        except Different as difference:  # It is of a redriven event, which is listed again and holds up no other.
            outputs, ending, where = [], Ending("bug", reason=f"{difference}. {NOT_REDRIVEN}"), difference.where
        except CODE_ERRORS as error:
            outputs, (ending, where) = [], self._bug(error)
        is_cancelled = bool(task.answers) and task.answers[-1].number == CANCEL
        return Stop(
            id=id,
            event=task.start.event,
            number=task.number,
            now=task.now,
            answers=len(task.answers) - is_cancelled,
            cancelled=is_cancelled,
            outputs=outputs,
            # These are copies, since the invocation may be dropped, and so unwound, before the report is sent.
            withdrawn=[*execution.withdrawn],
            patches=[*execution.new_patches],
            progress=execution.progress[-1:],
            where=where,
            ending=ending,
        )

    def has_outrun_cancel(self, stop: Stop) -> bool:
        """Whether the answers of this round let the code return before it could be told of a cancel."""
        is_done = bool(stop.ending and stop.ending.how == "done")
        return is_done and stop.cancelled and stop.answers > 0 and not self.execution.was_cancelled

    def replay(self, past: PastRound, is_loose: bool = False) -> None:
        """Raise `Different` unless the code does what it did. Within a round, the order of its outputs is free."""
        try:
            asked = self._run_round(past.id, past.now, past.answers, past.patches, is_loose)
        except CODE_ERRORS as error:
            if _is_from_outside(error) or isinstance(error, Different):
                raise
            raise Different(f"nothing, as it raises {type(error).__name__}", _listed(past.outputs), None) from error
        unmatched = self._match(asked, past, is_loose)
        if unmatched.asked or unmatched.recorded:
            raise self._difference(unmatched)
        for number in () if self.execution.has_ended else past.withdrawn:
            if still := self.execution.open.get(number):
                raise Different(f"an answer to {_shown(still)}", "that it gave up on that", still.where)

    def repeat(self, task: Task, stop: Stop) -> None:
        """Run a round that another invocation has just run, and raise `Different` unless this one does the same."""
        self.replay(
            PastRound(
                stop.id, stop.event, stop.number, stop.now, task.answers, stop.outputs, stop.withdrawn, stop.patches
            )
        )
        ending, where = self._ending()
        if ending and stop.ending and pack(_result_of(ending)) != pack(_result_of(stop.ending)):
            raise Different(f"the result {_cut(_result_of(ending))}", _cut(_result_of(stop.ending)), where)

    def require_result(self, state: Noun, reply: Noun) -> None:
        """Raise `Different` unless the code has returned, with this state and this reply."""
        recorded = _result_of(Ending("done", state, reply))
        if not self._has_succeeded():
            raise Different(self._instead(), f"the result {_cut(recorded)}", self._waiting_at())
        ending, where = self._ending()
        assert ending
        if pack(_result_of(ending)) != pack(recorded):
            raise Different(f"the result {_cut(_result_of(ending))}", _cut(recorded), where)

    def closure(self, number: int) -> Callable[[], Any] | None:
        """The function of the `run_step` with this number, if the code still waits for that."""
        asked = self.execution.open.get(number)
        return asked.function if asked else None

    def _run_round(
        self, id: str, now: int, answers: list[Given], patches: list[str] | None, is_loose: bool = False
    ) -> list[Asked]:
        is_redriven = self.rounds == 0 and self.execution.start.earlier is not None
        self.rounds, self.last_round = self.rounds + 1, id
        self.round_ids.add(id)
        if not is_redriven:
            return self._run_code(id, now, answers, patches)
        earlier = Earlier.from_noun(self.execution.start.earlier)
        afresh = self._go_through(earlier.rounds, earlier.loose or is_loose)
        asked = self._run_code(id, now, earlier.answers + answers, patches)
        self._next_number, self.execution.withdrawn = earlier.counted, []  # The earlier operations are all closed.
        return self._still_wanted(afresh) + asked

    def _go_through(self, rounds: list[PastRound], is_loose: bool) -> list[Asked]:
        """Give the code what its event was given before a redrive, and return what else it has asked for."""
        afresh: list[Asked] = []
        for past in rounds:
            asked = self._run_code(past.id, past.now, past.answers, past.patches)
            unmatched = self._match(self._still_wanted(afresh) + asked, past, is_loose)
            if unmatched.recorded:
                raise self._difference(unmatched)
            afresh = unmatched.asked
        return afresh

    def _still_wanted(self, asked: list[Asked]) -> list[Asked]:
        has_ended = self.execution.has_ended
        return [each for each in asked if each.waiter is None or not (has_ended or each.is_withdrawn)]

    def _difference(self, unmatched: "_Unmatched") -> Different:
        first = unmatched.asked[0] if unmatched.asked else None
        where = (first and first.where) or self._waiting_at()
        return Different(_listed(unmatched.asked) if first else self._instead(), _listed(unmatched.recorded), where)

    def _run_code(self, id: str, now: int, answers: list[Given], patches: list[str] | None) -> list[Asked]:
        execution = self.execution
        execution.run_round(id, now, answers, patches)
        asked = execution.asked
        if execution.has_ended:  # Tasks that were left running end with it, so nothing that they wait for is started.
            asked = [each for each in asked if each.waiter is None]
        if self._is_workflow:
            return asked
        self._held_sends += [each for each in asked if each.act in MESSAGES]  # An actor's leave only with its result.
        asked = [each for each in asked if each.act not in MESSAGES]
        if self._has_succeeded() or any(each.act == RECEIVE for each in asked):
            asked, self._held_sends = [*self._held_sends, *asked], []
        return asked

    def _has_succeeded(self) -> bool:
        main = self.execution.main
        return bool(main and main.done() and not main.cancelled() and main.exception() is None)

    def _numbered(self, asked: Asked) -> Output:
        self._give_number(asked, self._next_number)
        return Output(self._next_number - 1, asked.act, asked.arguments, asked.target, asked.wait_ms)

    def _give_number(self, asked: Asked, number: int) -> None:
        asked.number, self._next_number = number, max(self._next_number, number + 1)
        if asked.waiter:
            self.execution.open[number] = asked

    def _match(self, asked: list[Asked], past: PastRound, is_loose: bool) -> "_Unmatched":
        left = _Unmatched(asked, past.outputs)
        for key in (_exactly, _by_act) if is_loose else (_exactly,):
            recorded: dict[object, deque[Output]] = defaultdict(deque)
            for output in left.recorded:
                recorded[key(output)].append(output)
            unmatched = []
            for each in left.asked:
                if same := recorded.get(key(each)):
                    self._give_number(each, same.popleft().number)
                else:
                    unmatched.append(each)
            left = _Unmatched(unmatched, [output for outputs in recorded.values() for output in outputs])
        return left

    # How it ends

    def _waiting_at(self) -> Where | None:
        main = self.execution.main
        return places.of_coroutine(main.get_coro()) if main else None

    def _instead(self) -> str:
        """What the code asks for in place of what was recorded, in words, when that is nothing."""
        main = self.execution.main
        if main and main.done() and not main.cancelled() and (error := main.exception()):
            return f"nothing, as it raises {type(error).__name__}"
        return "nothing"

    def _ending(self) -> tuple[Ending | None, Where | None]:
        main = self.execution.main
        assert main
        if not main.done():
            if not self.execution.open:
                raise RuntimeError("the code waits for something that no step, timer or event will bring")
            return None, self._waiting_at()
        try:
            state, reply = main.result()
        except BaseException as error:
            return self._ending_by(error)
        return Ending("done", state, reply), None

    def _ending_by(self, error: BaseException) -> tuple[Ending, Where | None]:
        causes = [*_leaves(error)]
        if isinstance(error, asyncio.CancelledError) and self.execution.was_cancelled:
            return Ending("cancelled", compensated=self._is_compensated(error)), None
        if not all(isinstance(cause, Failed | TimeoutError) for cause in causes):
            return self._bug(next(cause for cause in causes if not isinstance(cause, Failed | TimeoutError)))
        first = causes[0]
        reason = str(first) if isinstance(first, Failed) else f"timeout: {str(first) or 'its time was up'}"
        is_refusal = isinstance(first, Failed) and not isinstance(first, ActFailed)
        ending = Ending("refused" if is_refusal else "failed", reason=reason, compensated=self._is_compensated(error))
        return ending, places.of_error(first)

    def _is_compensated(self, error: BaseException) -> bool:
        """Whether steps ran in the handlers of the error, or of those that led to it, and none of them failed."""
        chain: list[BaseException] = []
        for cause in (error, *_leaves(error)):
            link: BaseException | None = cause
            while link and link not in chain:
                chain.append(link)
                link = link.__context__
        # A task that ends as cancelled keeps no hold of the very error that was raised in it.
        is_cancel = isinstance(error, asyncio.CancelledError)
        results = [
            ok
            for handled, ok in self.execution.compensations
            if handled in chain or (is_cancel and isinstance(handled, asyncio.CancelledError))
        ]
        return bool(results) and all(results) and not self.execution.has_unheard_effect

    def _bug(self, error: BaseException) -> tuple[Ending, Where | None]:
        if _is_from_outside(error):
            raise error
        start = self.execution.start
        log().error("%s/%s has a bug", start.program, start.key, exc_info=error)
        reason = f"error: {type(error).__name__}: {error}"[:REASON_LENGTH].encode(errors="backslashreplace").decode()
        return Ending("bug", reason=reason), places.of_error(error)

    def close(self) -> None:
        self.execution.close()


class _Unmatched(NamedTuple):
    asked: list[Asked]
    recorded: list[Output]


def stop_on(difference: Different, task: Task) -> Stop:
    """The report of a round that could not be run."""
    ending = Ending("difference", reason=f"{difference}. {WAYS_ON}")
    return Stop(
        id="none",
        event=task.start.event,
        number=task.number,
        now=task.now,
        answers=0,
        cancelled=False,
        outputs=[],
        withdrawn=[],
        patches=[],
        progress=[],
        where=difference.where,
        ending=ending,
    )


def _is_from_outside(error: BaseException) -> bool:
    """Whether it may be Ctrl-C or another signal, and so no fault of the code. Only the main thread gets those."""
    return threading.current_thread() is threading.main_thread() and is_interruption(error)


def _result_of(ending: Ending) -> Noun:
    return ending.state if ending.reply is None else [ending.state, ending.reply]


def _exactly(each: Asked | Output) -> object:
    return each.act, each.target, pack(each.arguments)


def _by_act(each: Asked | Output) -> object:
    return each.act


def _shown(each: Asked | Output) -> str:
    return spell(Question(each.act, [each.arguments], each.target))


def _cut(value: Noun) -> str:
    return to_json(value)[:SHOWN_CHARACTERS]


def _listed(several: list[Asked] | list[Output]) -> str:
    more = f" and {len(several) - 1:,} more" if len(several) > 1 else ""
    return _shown(several[0]) + more if several else "nothing"


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """A `TaskGroup` raises its tasks' errors in a group."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
