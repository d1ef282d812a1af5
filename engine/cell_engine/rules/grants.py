"""Which acts a cell may use, and which of them wait for approval."""

from collections.abc import Iterable

from cell_engine import checks
from cell_engine.code import machine
from cell_engine.history.fold import record
from cell_engine.rules.lifecycle import require_unretired
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model.errors import NotFound


def table(allow: Iterable[str], ask: Iterable[str]) -> dict[str, str]:
    """An act that is in both is asked for: the stricter wins."""
    grants = {checks.act(act): "allow" for act in allow} | {checks.act(act): "ask" for act in ask}
    return dict(sorted(grants.items()))


def give(turn: Turn, act: str, mode: str) -> None:
    cell = turn.cell
    require_unretired(cell, "grant")
    if cell.grants.get(checks.act(act)) != mode:
        record(turn, r.Grant(act, mode, cell.commit))


def revoke(turn: Turn, act: str) -> None:
    """Revoking again is harmless, but a slip of the hand must not pass for having stopped an act."""
    from difflib import get_close_matches

    cell = turn.cell
    require_unretired(cell, "revoke")
    if checks.act(act) in cell.grants:
        record(turn, r.Grant(act, None, cell.commit))
    elif act not in _used(turn) and (near := get_close_matches(act, cell.grants, 1)):
        raise NotFound(f"cell {cell.hex} neither has nor uses the act `{act}`; did you mean `{near[0]}`?")


def unused(turn: Turn) -> list[str]:
    return sorted(turn.cell.grants.keys() - _used(turn))


def _used(turn: Turn) -> set[str]:
    cell = turn.cell
    if cell.goes_in_rounds:
        return {*cell.grants}  # Python code is not stored, so it may use any of them.
    programs = {code.program for code in (cell.code, cell.live and cell.live.code) if code and code.program}
    return {act for program in programs for act in machine(turn, program).acts}
