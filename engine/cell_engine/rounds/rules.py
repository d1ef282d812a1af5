"""Giving a worker the next round, and recording what it reports."""

from collections.abc import Iterator

from cell_engine import checks
from cell_engine.acts import CHILD, EMIT, INLINE_ACTS, RUNTIME_ACTS, SPAWN, act_named, grant_for
from cell_engine.head import Invocation
from cell_engine.history.fold import record
from cell_engine.history.fold_faults import ACT, DIFFERENCE, ERROR, FAIL
from cell_engine.operations import OperationState
from cell_engine.programs import versions
from cell_engine.programs.migrating import catch_up, guess_up_to_date
from cell_engine.rounds.protocol import CANCEL, Ending, Given, Output, Start, Stop, Task
from cell_engine.rules.invocation import denial_fault, end_with
from cell_engine.turn import Turn
from cell_model import Noun, freeze, limits
from cell_model import records as r
from cell_model.errors import Invalid

CAUSES = {"refused": FAIL, "failed": ACT, "bug": ERROR, "difference": DIFFERENCE}


def next_task(turn: Turn) -> Task:
    cell, current = turn.cell, turn.cell.current
    assert current
    rounds = current.rounds
    answers = [given(cell.batch[id]) for id in rounds.answered] if rounds else []
    if cell.is_cancel_due:
        answers.append(Given(CANCEL, False, None))
    start = start_of(turn, current, is_first_round=rounds is None)
    return Task(start, rounds.count if rounds else 0, rounds.last if rounds else "", turn.now, answers)


def tells_of_step(turn: Turn) -> bool:
    """Whether the next round gives the code an answer that an adapter gave."""
    rounds = turn.cell.current.rounds if turn.cell.current else None
    return rounds is not None and any(turn.cell.batch[id].attempts for id in rounds.answered)


def start_of(turn: Turn, current: Invocation, is_first_round: bool = True) -> Start:
    cell = turn.cell
    earlier = earlier_of(turn, current) if is_first_round else None
    value = current.event.value
    return Start(cell.hex, cell.program or "", cell.key or "", current.id.hex(), value, cell.state, earlier)


def earlier_of(turn: Turn, current: Invocation) -> Noun:
    """The `Earlier` of an invocation that a redrive began, as a noun, and otherwise None."""
    index = current.emits.redrive if current.emits else None
    first = None if index is None else turn.commit_at(index).records[0]
    return first.rounds if type(first) is r.Redrive else None


def given(operation: OperationState) -> Given:
    assert operation.answer
    return Given(operation.record.number, operation.answer.ok, operation.answer.value)


def report(turn: Turn, stop: Stop) -> bool:
    """Record a round, unless the cell has moved on without it. Return whether the worker may be given another."""
    cell, current = turn.cell, turn.cell.current
    is_the_next = (
        current and current.id.hex() == stop.event and stop.number == (current.rounds.count if current.rounds else 0)
    )
    if not (current and is_the_next and cell.is_round_due):
        return True
    if not guess_up_to_date(turn):
        catch_up(turn)  # The code may have changed under it, and then needs the new version's grants.
    if not cell.goes_in_rounds:
        return True
    _check(turn, current, stop)
    if fault := _fault_before_round(turn, current, stop):
        if cell.operations.unsettled and not cell.is_workflow and fault.cause != DIFFERENCE:
            return False  # It would end the invocation, which must first learn what became of its attempts.
        end_with(turn, fault)
        return True
    _record_round(turn, current, stop)
    for fact in _consequences(turn, current, stop):
        record(turn, fact)
    # The code is asked again if there is more for it to hear. It has ended, so it will only say so again.
    if stop.ending and not (cell.operations.unsettled or (current.rounds and current.rounds.answered)):
        _end(turn, current, stop, stop.ending)
    return True


def _check(turn: Turn, current: Invocation, stop: Stop) -> None:
    answered = len(current.rounds.answered) if current.rounds else 0
    numbers = [output.number for output in stop.outputs]
    is_sound = 0 <= stop.answers <= answered and (turn.cell.is_cancel_due or not stop.cancelled)
    if not (is_sound and numbers == [*range(current.counted, current.counted + len(numbers))]):
        raise Invalid("the round does not fit the invocation that it is reported for")
    checks.count(stop.now, "a round's time")
    for text in (stop.id, *stop.patches, *(output.target for output in stop.outputs if output.target is not None)):
        checks.label(text, "a name in a round")
    if stop.where:
        checks.text(stop.where.file, "a file's name", checks.REASON_BYTES)
        checks.count(stop.where.line, "a line")
    for output in stop.outputs:
        act = RUNTIME_ACTS.get(output.act) or act_named(checks.act(output.act))
        checks.count(output.arguments if act.is_timer else output.wait_ms or 0, "a number of milliseconds")


def _fault_before_round(turn: Turn, current: Invocation, stop: Stop) -> r.Fault | None:
    """The faults that leave the round unrecorded, so that a redrive can run it again."""
    cell = turn.cell
    if stop.ending and stop.ending.how in ("bug", "difference"):
        return _fault(current, stop, stop.ending)
    for output in stop.outputs:
        if not cell.is_granted(output.act):
            return denial_fault(cell, current, output.act, None, None)
        if output.act in INLINE_ACTS and cell.grants.get(grant_for(output.act)) == "ask":
            reason = f"denied: Python code does not wait for an approval of `{output.act}`; grant it without `--ask`"
            return r.Fault(current.id, "denied", reason, None, None)
    # A slip in deploying must not reach the code as a failure, for which it would undo its work.
    started = (output.target or "" for output in stop.outputs if output.act in (CHILD, SPAWN))
    for program in dict.fromkeys(name.partition(versions.SEPARATOR)[0] for name in started):
        if versions.latest(turn.reader, cell.space, program) is None:
            reason = f"error: there is no program {program!r} to start. Deploy it, and then run `cell redrive`"
            return _fault(current, stop, Ending("bug", reason=reason))
    return None


def _fault(current: Invocation, stop: Stop, ending: Ending) -> r.Fault:
    reason = checks.text(ending.reason, "a reason", checks.REASON_BYTES)
    file, line = stop.where or (None, None)
    return r.Fault(current.id, "faulted", reason, line, line and 0, CAUSES[ending.how], file)


def _record_round(turn: Turn, current: Invocation, stop: Stop) -> None:
    cell, rounds = turn.cell, current.rounds
    numbers, abandoned = set(stop.withdrawn), set(rounds.abandoned if rounds else ())
    unwanted = cell.open.items() if numbers or stop.ending else ()
    withdrawn = [id for id, each in unwanted if (stop.ending or each.record.number in numbers) and id not in abandoned]
    file, line = stop.where or (None, None)
    answers = rounds.answered[: stop.answers] if rounds else []
    record(
        turn,
        r.Round(
            current.id, stop.number, stop.id, stop.now, answers, stop.cancelled, withdrawn, stop.patches, file, line
        ),
    )


def _consequences(turn: Turn, current: Invocation, stop: Stop) -> Iterator[r.Record]:
    for value in stop.progress[-1:]:
        yield r.Progress(current.id, _frozen(turn, value))
    for output in stop.outputs:
        yield _record_of(turn, current, output)


def _record_of(turn: Turn, current: Invocation, output: Output) -> r.Record:
    number, act, _, target, wait_ms = output
    value = _frozen(turn, output.arguments)
    if act == EMIT:
        turn.emitted.append(value)
        return r.Emit(current.id, number, value)
    if act in INLINE_ACTS:
        return r.Send(current.id, number, target or "", value, turn.now + wait_ms if wait_ms else 0, act == SPAWN)
    deadline = act_named(act).deadline(turn.now, [value], {} if wait_ms is None else {"timeout": wait_ms})
    return r.Operation(
        current.id, number, act, value, target, deadline, turn.cell.grants.get(grant_for(act)) == "ask", turn.request
    )


def _frozen(turn: Turn, value: Noun, limit: int = limits.VALUE_BYTES) -> Noun:
    return freeze(value, turn.cell.chunks, limit)


def _end(turn: Turn, current: Invocation, stop: Stop, ending: Ending) -> None:
    if ending.how == "done":
        state = _frozen(turn, ending.state, limits.STATE_BYTES)
        return record(turn, r.Result(current.id, state, _frozen(turn, ending.reply), 0))
    if ending.compensated:
        record(turn, r.Undone(current.id, 1, None))
    if ending.how == "cancelled":
        record(turn, r.Cancel(current.id))
    else:
        end_with(turn, _fault(current, stop, ending))
