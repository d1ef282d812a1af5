"""Running events: from the front of the inbox through the machine to records.

Budgets. A run first gets a short slice, without ceremony. If that is not enough, the turn records a
reservation and stops; once that is durable, the run starts again from its checkpoint with all the steps it
has left. A reservation that no result follows was interrupted, and stays on the record, so an event
that keeps killing its process ends in a fault while one unlucky crash costs nothing but time.
"""

from collections.abc import Iterator

from cell_engine.acts import INLINE_ACTS, SEND, SPAWN, act_named, grant_for
from cell_engine.code import machine, subject_of
from cell_engine.head import FORCED, Invocation
from cell_engine.history.fold import CANCELLED, record
from cell_engine.history.observations import live_outside, observations
from cell_engine.history.playing import Run, machines_answer
from cell_engine.operations import Settlement
from cell_engine.programs.migrating import catch_up, guess_up_to_date
from cell_engine.rules import receiving
from cell_engine.rules.rerunning import Rerun, run_script, script_of
from cell_engine.state import Cell
from cell_engine.turn import FIRST_SLICE_STEPS, Turn
from cell_model import records as r
from cell_rune import Done, Fault, OutOfFuel, Outside, Stop, Suspended

MOST_INTERRUPTIONS = 3
INVOCATION_STEPS = 100  # Each run counts for this much besides its own steps, which bounds the size of one change.
WITHDRAWN = Settlement(False, "refused: the event was cancelled")  # This answers an operation that a cancel closed.


def advance(turn: Turn, long_runs_until: float = -1) -> None:
    """Run events until the cell has to wait, or until the turn has done its share and is `unfinished`.

    Only an event admitted up to the commit `long_runs_until` may reserve a long run.
    """
    cell = turn.cell
    turn.unfinished = False
    while (current := cell.current) and cell.lifecycle == "active" and not (turn.unfinished or current.stuck):
        if cell.open and _must_wait(turn) and not cell.goes_in_rounds:
            break
        if turn.spent >= FIRST_SLICE_STEPS:
            turn.unfinished = True
        elif cell.program and current.code is None and not (guess_up_to_date(turn) or catch_up(turn)):
            return
        elif cell.goes_in_rounds:
            if not _end_between_rounds(turn, current):
                return
        else:
            _step(turn, current, current.admitted <= long_runs_until)
            turn.seal()


def _must_wait(turn: Turn) -> bool:
    """Settle the operations that need neither a worker nor a timer, and return whether any is still open."""
    cell = turn.cell
    for operation in list(cell.receives.values()):
        receiving.settle(turn, operation)
    if child := cell.denied_child:
        record(turn, r.Denial(child.record.event, child.record.act, child.id))
    if len(cell.batch) == 1:
        for operation in list(cell.open.values()):
            if operation.act.is_timer and operation.due == operation.at:  # It was asked for a time already past.
                record(turn, operation.act.at_deadline(operation.id))
    return bool(cell.open)


def _end_between_rounds(turn: Turn, current: Invocation) -> bool:
    """A worker runs Python code. All that is done here is to end an invocation that may not go on."""
    if turn.cell.operations.unsettled or not (current.denied or current.cancel == FORCED):
        return False
    if current.cancel == FORCED:
        record(turn, r.Cancel(current.id))
    else:
        end_with(turn, denial_fault(turn.cell, current, current.denied or "", None, None))
    turn.seal()
    return True


def _step(turn: Turn, current: Invocation, may_reserve: bool) -> None:
    cell = turn.cell
    left = cell.steps - current.steps
    reserved, turn.reserved = turn.reserved, False
    if current.cancel == FORCED:
        return record(turn, r.Cancel(current.id))
    if current.denied:
        return end_with(turn, denial_fault(cell, current, current.denied, current.line, current.column))
    if current.reservations and not reserved:
        if current.reservations >= MOST_INTERRUPTIONS:
            return end_with(turn, interruption_fault(current))
        return _stop_for_long_run(turn, current, left, may_reserve)
    fuel = left if reserved else min(left, FIRST_SLICE_STEPS)
    outside = live_outside(turn)
    stop, rerun = run(turn, current, next_run(turn, current, outside), fuel)
    if type(stop) is OutOfFuel and fuel < left:
        return _stop_for_long_run(turn, current, left, may_reserve)
    conclude_run(turn, current, stop, rerun, outside)


def conclude_run(
    turn: Turn, current: Invocation, stop: Stop, rerun: Rerun | None, outside: Outside | None = None
) -> None:
    turn.spent += stop.steps + INVOCATION_STEPS
    turn.emitted += stop.emitted
    facts = consequences(turn, current, stop, turn.request, outside)
    for fact in rerun.amend(turn.cell.id, facts) if rerun else facts:
        if type(fact) is r.Fault:
            end_with(turn, fact)
        else:
            record(turn, fact)


def _stop_for_long_run(turn: Turn, current: Invocation, steps: int, may_reserve: bool) -> None:
    turn.unfinished = True
    if may_reserve:
        record(turn, r.Reservation(current.id, steps, current.reservations))
        turn.reserved = True


def end_with(turn: Turn, fault: r.Fault) -> None:
    record(turn, fault)
    assert turn.cell.last
    turn.faults.append(turn.cell.last)


def next_run(turn: Turn, current: Invocation, outside: Outside) -> Run:
    """What the machine is given when it goes on from where `current` stands."""
    cell = turn.cell
    answer = None  # Without one, the program runs from the top.
    if current.batch is not None and current.redrive is None:
        answers = [operation.answer or WITHDRAWN for operation in cell.batch.values()]
        answer = machines_answer(answers, current.many, current.cancel is not None)
    return Run(subject_of(turn, current), direct_acts(cell), current.frames, answer, outside)


def run(turn: Turn, current: Invocation, given: Run, fuel: int) -> tuple[Stop, Rerun | None]:
    """Run the machine. This changes nothing but the cell's unstored chunks."""
    cell = turn.cell
    runner = machine(turn, (current.code or cell.code).program)
    if current.redrive is None:
        return given.on(runner, fuel, cell.chunks), None
    rerun = run_script(turn, runner, *script_of(turn, current), given, fuel)
    return rerun.stop, rerun


def direct_acts(cell: Cell) -> list[str]:
    """The acts that the machine may perform as it runs, without stopping for approval."""
    return [act for act in INLINE_ACTS if cell.grants.get(grant_for(act)) == "allow"] if cell.grants else []


def consequences(
    turn: Turn, current: Invocation, stop: Stop, salt: str, outside: Outside | None = None
) -> Iterator[r.Record]:
    """The records that a run gives rise to. `verify` compares these with the stored ones."""
    cell, event, steps, number = turn.cell, current.id, current.steps + stop.steps, current.counted
    yield from observations(turn, current, outside)
    for value in stop.emitted:
        yield r.Emit(event, number, value)
        number += 1
    for value in stop.published:
        yield r.Progress(event, value)
    if type(stop) is Suspended and not cell.is_granted(stop.act):
        yield r.Denial(event, stop.act, None)
        yield denial_fault(cell, current, stop.act, stop.line, stop.column)
        return
    for send in stop.sends:
        if not cell.is_granted(act := SPAWN if send.starts else SEND):  # It was revoked during a wait.
            yield r.Denial(event, act, None)
            yield denial_fault(cell, current, act, current.line, current.column)
            return
    for send in stop.sends:
        yield r.Send(event, number, send.target, send.value, turn.now + send.after if send.after else 0, send.starts)
        number += 1
    if type(stop) is Fault and stop.undone:
        yield r.Undone(event, stop.undone.started, stop.undone.failures or None, stop.undone.kept_line)
    if type(stop) is Done:
        yield r.Result(event, stop.state, stop.reply, steps)
    elif type(stop) is Suspended:
        yield r.Checkpoint(event, steps, stop.line, stop.column, stop.many, stop.checkpoint)
        deadline = act_named(stop.act).deadline(turn.now, stop.arguments, stop.options)
        ask, window = cell.grants.get(grant_for(stop.act)) == "ask", stop.options.get("window")
        for offset, (arguments, target) in enumerate(zip(stop.arguments, stop.targets, strict=True)):
            yield r.Operation(event, number + offset, stop.act, arguments, target, deadline, ask, salt, None, window)
    elif type(stop) is Fault and stop.code == CANCELLED:
        yield r.Cancel(event)
    elif type(stop) is Fault:
        yield r.Fault(event, stop.code, stop.reason, stop.line, stop.column, stop.cause)
    elif type(stop) is OutOfFuel:
        yield limit_fault(cell, current, stop)


def limit_fault(cell: Cell, current: Invocation, stop: OutOfFuel) -> r.Fault:
    command = "deploy" if cell.program else "create"
    reason = f"the limit of {cell.steps:,} steps for one invocation is spent; `{command} --steps` sets it"
    return r.Fault(current.id, "limit", reason, stop.line, stop.column)


def denial_fault(cell: Cell, current: Invocation, act: str, line: int | None, column: int | None) -> r.Fault:
    act = grant_for(act)
    way = (
        f"`cell deploy` with `--allow {act}` beside its other grants"
        if cell.program
        else f"`cell grant {cell.hex[:12]} {act}`"
    )
    if cell.goes_in_rounds:
        way = f"making it a step of the app, or `cell grant {cell.hex[:12]} {act}`,"
    reason = f"denied: the act `{act}` is not granted; {way} allows it"
    return r.Fault(current.id, "denied", reason, line, column)


def interruption_fault(current: Invocation) -> r.Fault:
    reason = f"its process died {current.reservations} times while running it, which is the limit of interruptions"
    return r.Fault(current.id, "limit", reason, None, None)
