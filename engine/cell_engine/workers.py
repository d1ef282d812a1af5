"""Which workers are alive, and which acts they serve. Each keeps a lease that says so, even while it is idle."""

from typing import NamedTuple

from cell_engine import keys
from cell_engine.port import Reader
from cell_engine.rounds.acts import run_act
from cell_engine.rules import leases
from cell_engine.turn import Turn


class LiveWorker(NamedTuple):
    name: str
    tenant: str | None  # With None, it serves every tenant.
    acts: list[str]


def live_workers(reader: Reader, now: int, tenant: str | None = None) -> list[LiveWorker]:
    """The live workers that serve this tenant, or with None all of them."""
    return [
        LiveWorker(name.removesuffix(leases.PRESENCE), lease.tenant, lease.acts)
        for name, lease in leases.live(reader, now)
        if lease.acts is not None and (tenant is None or lease.tenant in (None, tenant))
    ]


def unserved(turn: Turn) -> str | None:
    """If the cell has an operation or a round that no live worker could take, a sentence that says so."""
    program = turn.cell.program or ""
    offers = turn.cell.operations.offered.values(), turn.cell.operations.offered_if_idempotent.values()
    wanted = {operation.record.act for operations in offers for operation in operations}
    if turn.cell.is_round_due:
        wanted = {run_act(program)}
    if not wanted:
        return None
    tenant = keys.tenant_of(turn.cell.address)
    served = {act for worker in live_workers(turn.reader, turn.now, tenant) for act in worker.acts}
    if wanted <= served:
        return None
    if turn.cell.goes_in_rounds and run_act(program) not in served:
        return f"no live worker has the Python program `{program}`. `cell work MODULE:APP` starts one"
    from difflib import get_close_matches  # It is slow to import, and seldom needed.

    act = min(wanted - served)
    # The acts of the owner's workers are not all a tenant's business, so it is only told of a likely misspelling.
    nearest = get_close_matches(act, served, n=1, cutoff=0 if tenant == keys.DEFAULT_TENANT else 0.75)
    hint = f"The nearest act that one serves is `{nearest[0]}`" if nearest else "`cell work ADAPTERS.py` starts one"
    return f"no live worker serves `{act}`. {hint}"
