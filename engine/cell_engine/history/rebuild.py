"""Bringing a store's rows up to this version's format, by folding each history again.

Commits, chunks and code are never rewritten, so every id, head and receipt stays what it was. All the other rows of
a cell are whatever today's fold makes of its commits. So a change to the fold needs no migration of its own.

A cell's head is written last, and carries the format. A rebuild that was killed therefore starts again with the
first cell whose head is old. Until it has finished, the store must keep everyone else out.
"""

from collections.abc import Callable
from functools import partial

from cell_engine import feed, keys
from cell_engine.history import reading
from cell_engine.history.chain import blaming, sound_commits
from cell_engine.lists.filing import members_of
from cell_engine.port import Change, FeedEntry, Stale, Store, Writes, get_many, past, rows
from cell_engine.state import Cell
from cell_engine.turn import Turn, load
from cell_model.errors import Busy, Corrupt
from cell_model.records import FORMAT, decode_commit

ROWS_PER_CHANGE = 4096  # This bounds the memory that a rebuild takes, however long a history is.


def rebuild(store: Store, progress: Callable[[int], None]) -> None:
    """Rebuild the rows of every cell whose head is of an earlier format, and make that durable.

    A damaged cell is left as it is, so that it cannot keep the others shut. It goes on working as far as it did
    before, and `verify` reports it. `progress` is told, again and again, how many cells are done.
    """
    _feed_purged_cells(store)
    pending = Change(expect={}, writes={})
    entries: list[FeedEntry] = []
    for done, (key, head) in enumerate(rows(store, keys.HEADS)):
        address = key[len(keys.HEADS) :]
        pending.writes[keys.FORMAT_1_FLAGS + address] = None
        try:
            old = load(address, store, head)
        except Corrupt:
            pending.writes.update(members_of(Cell(address, store)))  # A list then reports it, and does not hide it.
            continue
        if old.stored_format < FORMAT:
            pending.expect[key] = head
            pending.writes.update(_fold_again(store, old, partial(progress, done)))
            if key in pending.writes and old.stored_format == 1:  # That format had no feed.
                entries.append(feed.commits_entry(old.address, 0, old.index))
        if len(pending.writes) >= ROWS_PER_CHANGE:
            _save(store, pending._replace(feed=entries))
            entries = []
    _save(store, pending._replace(feed=entries))


def _feed_purged_cells(store: Store) -> None:
    """Begin a new feed with the cells that were purged before there was one."""
    if not store.scan(keys.FEED, past(keys.FEED), 1):
        entries = [feed.removal_entry(key[len(keys.PURGED) :]) for key, _ in rows(store, keys.PURGED)]
        _save(store, Change({}, {}, feed=entries))


def _fold_again(store: Store, old: Cell, on_commit: Callable[[], None]) -> Writes:
    """Return the cell's head and the rows that are not saved yet. Those of a long history are saved on the way."""
    turn = Turn(Cell(old.address, store), store, 0)
    cell = turn.cell
    has_saved = False
    try:
        with blaming(turn):
            for data in sound_commits(store, old):
                on_commit()
                reading.refold(turn, decode_commit(data, cell.chunks), data)
                del turn.writes[keys.commit(cell.address, cell.index)]
                if len(turn.writes) >= ROWS_PER_CHANGE:
                    # Saving takes rows back to this commit, so first make sure that the chain reaches the head.
                    has_saved = has_saved or all(sound_commits(store, old))
                    _save(store, Change({keys.HEADS + old.address: old.stored}, turn.writes))
    except Corrupt:
        if has_saved:
            raise  # Some rows are now behind the old head, so the cell must not be used. `repair` folds it anew.
        return members_of(old)
    # From this the change can tell which index rows of the old head it has to delete.
    cell.indexed = old.indexed
    return turn.change(rewrite_head=True).writes


def _save(store: Store, change: Change) -> None:
    """Commit those of the change's rows that differ from the store's, and empty the change.

    It expects the old heads, so a process that has lost its lock unawares cannot undo another's work.
    """
    stored = get_many(store, list(change.writes))
    differing = {key: value for key, value in change.writes.items() if stored[key] != value}
    try:
        store.commit(change._replace(writes=differing))
    except Stale:
        raise Busy("another process changed the store while it was being upgraded; try again") from None
    store.sync()
    change.expect.clear()
    change.writes.clear()
