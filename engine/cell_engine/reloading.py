"""Loading a parent again after another node has changed it, without reading all of its children's operations.

Nodes that share a store race to give a parent each child's result. If each lost race cost a whole load, a batch would
take time in the square of its size. So the operations are kept, and only those that either side changed are read again.
"""

from collections.abc import Iterable, Iterator

from cell_engine import keys
from cell_engine.history.chain import stored_commits
from cell_engine.lists.filing import refile
from cell_engine.operations import OperationState
from cell_engine.port import Reader, get_many
from cell_engine.state import Cell
from cell_engine.turn import load_head
from cell_model import records as r
from cell_model import unpack

NAME_AN_OPERATION = (r.Outcome, r.Failure, r.Approval)
CHANGE_NO_OPERATION = (r.Delivery, r.Bounce, r.Event, r.Join)


def reload_parent(stale: Cell, written: Iterable[bytes], reader: Reader) -> Cell | None:
    """The cell as it is stored now, or None if it must be loaded whole. `stale` must not be used afterwards.

    `written` has the keys of the change that was refused, which `stale` already shows.
    """
    first = next(iter(stale.open.values()), None)
    if first is None or len(stale.batch) == 1 or stale.receives or not first.act.starts_target:
        return None
    cell = load_head(stale.address, reader)
    own_commits, own_operations = (_tails(written, stale.prefix + table) for table in (keys.COMMITS, keys.OPERATIONS))
    agreed = stale.index - len(own_commits)  # The last commit that `stale` shares with the store.
    old, new = stale.current, cell.current
    if not (old and new and old.batch is not None and old.batch == new.batch and old.batch <= agreed <= cell.index):
        return None
    changed = {first.id, *own_operations}
    for fact in _records_after(cell, reader, agreed):
        if isinstance(fact, NAME_AN_OPERATION):
            changed.add(fact.operation)
        elif not isinstance(fact, CHANGE_NO_OPERATION):
            return None
    changed.update(stale.windowed[number] for number in range(*sorted((old.window_next, new.window_next))))

    cell.adopt_batch(stale)
    was_reopened = False
    wanted = [cell.prefix + keys.OPERATIONS + id for id in sorted(changed) if id in cell.batch]
    for row in get_many(reader, wanted).values():
        if row is None:
            return None  # The cell has been purged meanwhile.
        operation = OperationState.from_row(unpack(row, cell.chunks))
        was_reopened = was_reopened or not (operation.closed or operation.id in cell.open)
        cell.keep(operation, len(row))
    if was_reopened:  # It has gone to the end, and must have its place again.
        cell.open = {id: operation for id, operation in cell.batch.items() if not operation.closed}
    cell.indexed = cell.waiting_on
    refile(cell, {})
    return cell


def _tails(written: Iterable[bytes], prefix: bytes) -> list[bytes]:
    return [key[len(prefix) :] for key in written if key.startswith(prefix)]


def _records_after(cell: Cell, reader: Reader, index: int) -> Iterator[r.Record]:
    for commit in stored_commits(reader, cell, index + 1, cell.index):
        yield from commit.records
