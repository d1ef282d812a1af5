"""Which groups a cell and its operations belong to, and the writes that keep them there. groups.py has the rows."""

from collections.abc import Iterable
from functools import lru_cache
from typing import cast

from cell_engine.acts import WaitStatus
from cell_engine.lists.groups import (
    CELLS,
    MADE,
    NUMBER_BYTES,
    RETIRED,
    SHORT_ID_BYTES,
    WAITS,
    Filed,
    Group,
    Standing,
    taker_digest,
)
from cell_engine.port import Writes
from cell_engine.state import Cell
from cell_engine.statuses import BY_URGENCY, cell_status, status_unless_running

NO_OPERATION = bytes(NUMBER_BYTES + SHORT_ID_BYTES)


def refile(cell: Cell, writes: Writes) -> None:
    """Add the writes that bring the cell's members up to date. Most commits need none, or move one."""
    filed = cell.filed
    if not filed.is_made:
        filed.is_made = True
        writes[_prefix(cell.space, MADE, cell.program) + _position(cell, cell.created_at)] = b""
    if cell.open or filed.operations:
        _refile_operations(cell, filed, writes)
    status, taker = _standing_of(cell, filed)
    own = unrun = retired = None
    faulted = cell.is_faulted
    if status != "idle" or faulted or cell.lifecycle != "active":
        has_faults = cell.faults > 0 or cell.stuck
        own = _cells_prefix(
            cell.space, cell.program, status, taker, cell.lifecycle, cell.ending, cell.imported, faulted, has_faults
        )
        own += _position(cell, cell.created_at)
        if status not in BY_URGENCY and status not in ("idle", None):  # It waits, and for no operation.
            unrun = _prefix(cell.space, WAITS, cell.program, status) + _position(cell, cell.unrun_at or cell.changed_at)
        if cell.may_expire:
            retired = _prefix(cell.space, RETIRED, cell.program) + _position(cell, cell.retired_at)
    if own != filed.cell:
        filed.cell = _move(filed.cell, own, writes)
    if unrun != filed.unrun:
        filed.unrun = _move(filed.unrun, unrun, writes)
    if retired != filed.retired:
        filed.retired = _move(filed.retired, retired, writes)


def members_of(cell: Cell) -> Writes:
    """All of a cell's members. It is from then on taken to have these in the store."""
    writes: Writes = {}
    cell.filed = Filed()
    refile(cell, writes)
    return writes


def _refile_operations(cell: Cell, filed: Filed, writes: Writes) -> None:
    operations, waits = filed.operations, filed.waits
    changed: Iterable[bytes] = filed.touched if filed.grants == cell.grants else {**operations, **cell.open}
    if cell.windowed and cell.open:
        changed = {**dict.fromkeys(changed), next(iter(cell.open)): None}
    for id in changed:
        old_key = new_key = None
        if id in operations:
            old_key, standing = operations.pop(id)
            waits[standing] -= 1
            if not waits[standing]:
                del waits[standing]
        if (operation := cell.open.get(id)) and cell.is_shown(operation):
            attempt, record = operation.unsettled, operation.record
            standing = (
                status_unless_running(cell, operation),
                attempt.taker if attempt and attempt.doubt is None else None,
            )
            number = (record.number % 256**NUMBER_BYTES).to_bytes(NUMBER_BYTES)
            position = (attempt or operation).at.to_bytes(8) + cell.id + number + id[:SHORT_ID_BYTES]
            has_lookup = attempt is not None and attempt.awaits_lookup
            new_key = _operations_prefix(cell.space, cell.program, standing, record.act, has_lookup) + position
            operations[id] = new_key, standing
            waits[standing] = waits.get(standing, 0) + 1
        if old_key != new_key:
            _move(old_key, new_key, writes, id)
    filed.touched.clear()
    filed.grants = dict(cell.grants) if len(cell.open) > 1 else None


def _standing_of(cell: Cell, filed: Filed) -> Standing | tuple[None, None]:
    if not filed.waits:
        return cell_status(cell, None), None
    if len(filed.waits) == 1:
        ((urgent, taker),) = filed.waits
    elif any(taker for _, taker in filed.waits):
        return None, None
    else:
        urgent, taker = min((status for status, _ in filed.waits), key=BY_URGENCY.index), None
    status = cell_status(cell, cast(WaitStatus, urgent))
    while_running = status if taker is None else cell_status(cell, "running")
    if while_running == status:
        return status, None
    return (status, taker) if while_running == "running" else (None, None)


# The prefixes of groups are cached, since a commit has no time to make one anew.


@lru_cache(maxsize=1024)
def _prefix(space: bytes, kind: int, program: str | None, status: str | None = None) -> bytes:
    return Group(kind, program, status).prefix(space)


@lru_cache(maxsize=1024)
def _cells_prefix(
    space: bytes,
    program: str | None,
    status: str | None,
    taker: str | None,
    lifecycle: str,
    ending: str | None,
    imported: bool,
    faulted: bool,
    has_faults: bool,
) -> bytes:
    group = Group(
        CELLS,
        program,
        status,
        None if taker is None else taker_digest(taker),
        lifecycle=lifecycle,
        ending=ending,
        imported=imported,
        faulted=faulted,
        has_faults=has_faults,
    )
    return group.prefix(space)


@lru_cache(maxsize=1024)
def _operations_prefix(space: bytes, program: str | None, standing: Standing, act: str, has_lookup: bool) -> bytes:
    status, taker = standing
    group = Group(WAITS, program, status, None if taker is None else taker_digest(taker), act, has_lookup=has_lookup)
    return group.prefix(space)


def _position(cell: Cell, time: int) -> bytes:
    return time.to_bytes(8) + cell.id + NO_OPERATION


def _move(old: bytes | None, new: bytes | None, writes: Writes, value: bytes = b"") -> bytes | None:
    if old:
        writes[old] = None
    if new:
        writes[new] = value
    return new
