"""When an invocation turns to its `undo` blocks, and what it keeps of them. The machine runs the blocks.

A cancel that comes with an effect's outcome does not stop the program at once. It runs on, unseen, to its next stop,
so that the `undo` which follows the effect is registered. If none follows, that effect stays while the earlier ones
are undone, and the engine is told so.
"""

from itertools import islice

from cell_model.errors import Faulted
from cell_rune.run import Run
from cell_rune.stops import Position, Undoing
from cell_rune.values import ActFailure, Failure, ProgramError, Value

LONGEST_REPORT = 2000  # This many code points are kept of the reasons why blocks failed.


def begins(run: Run, cause: BaseException | None, position: Position, is_workflow: bool) -> bool:
    """Begin to undo, if the program's stop calls for that. `cause` is None if it ran to its end."""
    if run.undoing or run.fuel < 0:
        return False
    if run.cancelled:
        run.undoing = Undoing(None, "", *position, kept_line=run.late_effect_line if len(run.undos) else 0)
        run.emitted, run.published = [], ()
    elif len(run.undos) and isinstance(cause, Failure) and not isinstance(cause, ProgramError):
        run.undoing = Undoing("act" if isinstance(cause, ActFailure) else "fail", str(cause), *position)
    else:
        return False
    # A block may compensate for a workflow's message that has not left yet, so that one must leave after all.
    run.sends = list(islice(run.sends, run.sends_before_undo if is_workflow else 0))
    return True


def next_block(run: Run) -> Value:
    """The newest block that has not been started, as `[function, captured]`, or None."""
    assert run.undoing
    if run.undoing.started >= len(run.undos):
        return None
    run.undoing = run.undoing._replace(started=run.undoing.started + 1)
    return run.undos[len(run.undos) - run.undoing.started]


def block_failed(run: Run, cause: BaseException, position: Position) -> bool:
    """Note the failure of the block that was running, if `cause` is one. The other blocks still run."""
    if run.undoing is None or run.fuel < 0 or not isinstance(cause, Failure | Faulted):
        return False
    report = "; ".join(filter(None, [run.undoing.failures, f"line {position[0]}: {cause}"]))
    run.undoing = run.undoing._replace(failures=report[:LONGEST_REPORT])
    return True
