"""What a cell's head holds of an invocation that goes in rounds."""

from bisect import bisect_right
from typing import NamedTuple

from cell_model import Noun
from cell_model.records import Particle


class Batch(NamedTuple):
    """A commit that holds operations which are open, or whose answers the code has yet to be given."""

    commit: int
    first_number: int
    left: int


class Rounds:
    """It is stored as the values of its fields, so a new field goes last."""

    def __init__(self) -> None:
        self.count = 0
        self.last = ""  # The id of the last round.
        self.file: str | None = None  # The code waits in this file.
        self.batches: list[Batch] = []
        self.answered: list[Particle] = []  # The operations that have been settled since, in that order.
        self.abandoned: list[Particle] = []  # Those that were withdrawn while an attempt was under way.
        self.cancel_given = False
        self.differs = False  # It is stuck because the code no longer does what was recorded.
        self.loose_before = 0  # The rounds before this one are matched by their acts alone.

    def row(self) -> list[Noun]:
        return [*vars(self).values()]

    @classmethod
    def from_row(cls, row: list[Noun]) -> "Rounds":
        self = cls()
        vars(self).update(zip([*vars(self)], row, strict=False))
        self.batches = [Batch(*batch) for batch in self.batches]
        return self

    def add(self, commit: int, number: int) -> None:
        """Note which commit holds a new operation, so that the cell can be loaded with it."""
        if self.batches and (last := self.batches[-1]).commit == commit:
            self.batches[-1] = Batch(commit, last.first_number, last.left + 1)
        else:
            self.batches.append(Batch(commit, number, 1))

    def forget(self, number: int) -> None:
        """Note that nothing more is needed of the operation with this number."""
        position = self._position_of(number)
        commit, first_number, left = self.batches[position]
        if left > 1:
            self.batches[position] = Batch(commit, first_number, left - 1)
        else:
            del self.batches[position]

    def batch_of(self, number: int) -> Batch:
        return self.batches[self._position_of(number)]

    def _position_of(self, number: int) -> int:
        return bisect_right(self.batches, number, key=lambda batch: batch.first_number) - 1
