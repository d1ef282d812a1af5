"""A tenant's terms: the acts that the store's owner lets it grant, and the highest step limit that it may give."""

from typing import NamedTuple

from cell_engine import keys
from cell_engine.acts import RUNTIME_ACTS
from cell_engine.code import machine
from cell_engine.turn import Turn
from cell_model import Chunks, limits, unpack
from cell_model.errors import Denied

DEFAULT_ACTS = sorted(name for name, act in RUNTIME_ACTS.items() if act.needs_grant and act.grant is None)


class Terms(NamedTuple):
    acts: list[str]
    steps: int

    @classmethod
    def of(cls, row: bytes | None) -> "Terms":
        return cls(*unpack(row, Chunks())) if row else cls([*DEFAULT_ACTS], limits.DEFAULT_STEPS)


def _is_only_for_runtime(turn: Turn, grant: str) -> bool:
    """An adapter may be named `child` or `spawn` too, and a tenant's right to start workflows must not reach it."""
    cell = turn.cell
    programs = [code.program for code in (cell.code, cell.live and cell.live.code) if code]
    is_the_runtimes = any(act.grant == grant for act in RUNTIME_ACTS.values())
    return is_the_runtimes and all(program and grant not in machine(turn, program).adapter_acts for program in programs)


def require_within_terms(turn: Turn) -> None:
    """Refuse a cell that has more than its tenant may give.

    The commit becomes conditional on the terms. So it either comes before a withdrawal, whose sweep then finds the
    cell, or comes after it and is refused.
    """
    cell = turn.cell
    tenant = keys.tenant_of(cell.address)
    row = turn.expect[keys.TERMS + cell.space] = turn.get(keys.TERMS + cell.space)
    terms = Terms.of(row)
    if beyond := {act for act in cell.grants.keys() - terms.acts if not _is_only_for_runtime(turn, act)}:
        raise Denied(
            f"the tenant {tenant!r} may not give a cell the act `{min(beyond)}`. "
            f"The store's owner allows that with `cell tenant allow {tenant} {min(beyond)}`"
        )
    if cell.steps > terms.steps:
        raise Denied(
            f"the tenant {tenant!r} may give a cell at most {terms.steps:,} steps; set `steps` to that or less. "
            f"The store's owner raises it with `cell tenant allow {tenant} --steps N`"
        )
