"""`redrive`: running an event again on the cell's current code, without doing again what it has done.

The event's script is taken from the history and put into a `redrive` record, so the run that follows depends on that
record alone. The commit that holds it also takes the event off the list of faults, and is conditional on the head. So
of two redrives that race, the second finds nothing to do.
"""

from cell_engine.acts import act_named
from cell_engine.code import machine, subject_of
from cell_engine.head import Ending, Invocation, Place
from cell_engine.history.chain import stored_commits
from cell_engine.history.fold import record
from cell_engine.history.fold_attempts import archived_attempts, recorded_operation
from cell_engine.history.fold_faults import ACT, Entry
from cell_engine.history.matching import Matching, Script, Wait, describe
from cell_engine.history.observations import live_outside
from cell_engine.history.playing import Run
from cell_engine.history.recording import Recording
from cell_engine.history.replay import recording_from
from cell_engine.inbox import admission_of
from cell_engine.operations import AttemptState, OperationState, Settlement
from cell_engine.port import rows
from cell_engine.rounds import resuming
from cell_engine.rules.faults import unlist
from cell_engine.rules.invocation import conclude_run, denial_fault, direct_acts, limit_fault
from cell_engine.rules.repeated_calls import UNCHANGED, require_known, require_safe_to_call_again
from cell_engine.rules.rerunning import Rerun, run_script
from cell_engine.turn import Turn
from cell_engine.views import refusal
from cell_model import freeze, limits, plain, unpack
from cell_model import records as r
from cell_model.errors import Conflict
from cell_model.freezing import WRAPPED_NESTING
from cell_rune import Fault, OutOfFuel, Suspended


def redrive(turn: Turn, stored: Turn, started: int, listed: list[Entry], loose: bool, must_check: bool) -> None:
    """Redrive the invocation that began at the commit `started`, or refuse and record nothing.

    `stored` is the cell as the command found it. An event of an actor that is busy goes to the end of the inbox. With
    `must_check` it is tried first all the same, on the state of this moment.
    """
    cell = turn.cell
    if resuming.went_in_rounds(stored, started):
        return resuming.redrive(turn, stored, started, listed, loose)
    if not cell.code.program:
        raise Conflict(f"the event ran on rune code, and the program is now written in Python. {UNCHANGED}")
    past, recording = recording_from(stored, started)
    if past.cancel and cell.current and cell.current.id == past.id and not past.stuck:
        raise Conflict(f"the event {past.id.hex()} is being cancelled, so it stays on its code")
    script = _script_to_go_on_from(stored, recording) if recording else Script(turn.now, [], [], [])
    is_in_place = cell.current is None or cell.current.id == past.id
    tried, outside = None, live_outside(turn)
    if is_in_place or must_check:
        matching = Matching.LOOSE if loose else Matching.EXACT
        first = Run(subject_of(turn, past), direct_acts(cell), outside=outside)
        tried = run_script(turn, machine(turn, cell.code.program), script, matching, first, cell.steps)
        _require_going_on(turn, past, tried, loose, is_waiting=is_in_place and bool(cell.open))
    frozen = freeze(script.to_noun(), cell.chunks, limits.STATE_BYTES, "what the event was given", WRAPPED_NESTING)
    admitted, acted = admission_of(stored, past.admitted), any(map(_has_effect, script.waits))
    turn.seal()
    record(turn, r.Redrive(past.id, admitted, frozen, loose, past.counted, acted, cell.commit))
    # A message that bounced is not sent again, so its entry stays.
    unlist(turn, past.id, [entry for entry in listed if not (entry.is_bounce or entry.is_migration)])
    if tried and is_in_place and cell.current:
        conclude_run(turn, cell.current, tried.stop, tried, outside)
    turn.seal()


def _require_going_on(turn: Turn, past: Invocation, tried: Rerun, loose: bool, is_waiting: bool) -> None:
    """Refuse a run that would only be listed again. One that waits now must not be given up for one that faults."""
    cell, stop = turn.cell, tried.stop
    if difference := tried.difference:
        happened, asked = difference.happened, difference.asked
        may_be_the_same = not loose and asked is not None and asked.act == happened.act
        way = ". If the two are the same effect, `--loose` matches by the act's name alone" if may_be_the_same else ""
        raise Conflict(
            f"{difference}. {UNCHANGED}{way}",
            cell=cell.hex,
            event=past.id.hex(),
            recorded=plain(describe(difference.recorded)),
            replayed=difference.asked and plain(describe(difference.asked)),
        )
    if type(stop) is Suspended and not cell.is_granted(stop.act):
        fault = denial_fault(cell, past, stop.act, stop.line, stop.column)
    elif type(stop) is OutOfFuel:
        fault = limit_fault(cell, past, stop)
    elif type(stop) is Fault and (is_waiting or (stop.cause == "error" and not stop.undone)):
        fault = r.Fault(past.id, stop.code, stop.reason, stop.line, stop.column)
    else:
        return
    where = Place(cell.code.source, cell.code.file, fault.line or 1, fault.column or 0)
    error = refusal(turn, Ending(past.id, cell.index, fault.code, fault.reason, where, None, None))
    raise type(error)(f"the event would fault on the current code, so nothing has changed: {error}", **error.details)


# The script


def _script_to_go_on_from(turn: Turn, recording: Recording) -> Script:
    waits, undone, ending = recording.script.waits, recording.undone, recording.ending
    if type(ending) is r.Cancel and not (undone and undone.blocks):
        waits = [_without_cancel(turn, wait) for wait in waits]  # It has undone nothing, so it runs forward.
    waits = [_as_known_now(turn, wait) for wait in waits]
    ended_by_failure = recording.cause == ACT or bool(undone and undone.failures)
    is_told_of_cancel_last = [wait.cancelled for wait in waits].count(True) == 1
    if waits and ended_by_failure and not waits[-1].happened and not is_told_of_cancel_last:
        _require_not_done_by_target(turn, waits.pop())  # It is asked for afresh.
    elif waits and not waits[-1].is_answered and ending:
        _require_not_done_by_target(turn, waits[-1])
    return recording.script._replace(waits=waits)


def _has_effect(wait: Wait) -> bool:
    is_effect = wait.happened and not act_named(wait.question.act).reads_inbox
    return is_effect and any(answer and answer.ok for answer in wait.answers)


def _without_cancel(turn: Turn, wait: Wait) -> Wait:
    if not wait.cancelled:
        return wait
    given = zip(wait.operations, wait.answers, strict=True)
    answers = [answer if answer and answer.ok else _operation(turn, id).answer for id, answer in given]
    return wait._replace(answers=answers, cancelled=False)


def _as_known_now(turn: Turn, wait: Wait) -> Wait:
    """An outcome that came too late for the invocation has happened all the same, so it replaces what that was told."""
    answers, happened = [*wait.answers], wait.happened
    for position, id in enumerate(wait.operations):
        if not ((answer := answers[position]) and answer.ok) and (operation := _operation(turn, id)).closed:
            if outcome := _late_outcome(turn, operation):
                answers[position], happened = outcome, True
            elif answer is None and not operation.answer:
                require_known(turn, operation)
    return wait._replace(answers=answers, happened=happened, resumed_at=wait.resumed_at or turn.now)


def _operation(turn: Turn, id: str) -> OperationState:
    return recorded_operation(turn, bytes.fromhex(id))


def _late_outcome(turn: Turn, operation: OperationState) -> Settlement | None:
    if operation.answer and operation.answer.ok:
        return operation.answer
    archived = rows(turn.reader, archived_attempts(turn, operation)) if operation.archived else ()
    earlier = [*operation.attempts[:-1], *(AttemptState.from_row(unpack(row, turn.cell.chunks)) for _, row in archived)]
    if not any(attempt.result and attempt.deferral is None for attempt in earlier):
        return None
    # An attempt reported after a newer one had been made. Only the history has its value.
    for commit in stored_commits(turn.reader, turn.cell):
        for fact in commit.records:
            if type(fact) is r.Outcome and fact.operation == operation.id:
                return Settlement(True, fact.value)
    return None


def _require_not_done_by_target(turn: Turn, wait: Wait) -> None:
    for id in wait.operations:
        require_safe_to_call_again(turn, wait.question.act, wait.question.target, id)
