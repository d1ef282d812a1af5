"""A store that fails at the worst moments, as a seeded generator chooses."""

from cell.stores.feed import with_feed_rows
from cell.stores.memory import MemoryStore
from cell_engine.lists.groups import count_changes
from cell_engine.port import rows
from cell_model.errors import Storage


class FaultyStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.durable = {}
        self.unsynced = []
        self.changes = 0  # This counts the commits that wrote something.
        self.mischief = lambda moment: None  # called around each write, to raise or to let a rival in

    def commit(self, change):
        self.mischief("before commit")
        change = change._replace(writes=with_feed_rows(change, self.get, self._rows.writes), feed=())
        erased = {key: None for prefix in change.erase for key, _ in rows(self, prefix)}
        super().commit(change)
        self.unsynced.append(erased | change.writes | {key: self.get(key) for key in count_changes(change.writes)})
        self.changes += bool(change.writes)
        self.mischief("after commit")

    def sync(self):
        if self.unsynced:
            self.mischief("before sync")
            self.keep(len(self.unsynced))
            self.mischief("after sync")

    def keep(self, count):
        for writes in self.unsynced[:count]:
            self.durable.update(writes)
        self.unsynced = []

    def copy(self):
        """A store with the same rows, which has counted no changes yet."""
        copy = FaultyStore()
        MemoryStore.__init__(copy, dict(self._rows.writes))
        return copy

    def crash(self, chance):
        """The power fails: some of the unsynced commits had reached the disk, in order, and the rest are gone."""
        self.keep(chance.randint(0, len(self.unsynced)))
        super().__init__(dict(self.durable))


def fail(moment):
    raise Storage(f"a planned failure {moment}")
