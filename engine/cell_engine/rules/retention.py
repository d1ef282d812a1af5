"""Which of a program's retired cells have been kept for long enough, and the change that purges one."""

from collections.abc import Iterator
from typing import NamedTuple

from cell_engine import keys
from cell_engine.commands.purging import removal
from cell_engine.history.chain import stored_commits
from cell_engine.lists import groups
from cell_engine.port import Change, Reader
from cell_engine.programs import versions
from cell_engine.rules import messages
from cell_engine.turn import Turn, load
from cell_model.errors import Lifecycle
from cell_model.records import Event


class Policy(NamedTuple):
    """A program that keeps its retired cells for only so many milliseconds."""

    space: bytes
    program: str
    keep: int

    @property
    def group(self) -> groups.Group:
        return groups.Group(groups.RETIRED, self.program)

    def retired(self, reader: Reader) -> Iterator[tuple[int, bytes]]:
        """When each cell that has no listed fault is due, and its address. The earliest comes first."""
        for member in groups.members(reader, self.space, [self.group], b"", 0):
            yield member.time + self.keep, self.space + member.cell


def policies(reader: Reader) -> list[Policy]:
    found = versions.all_programs(reader, b"")
    return [Policy(space, version.program, version.keep) for space, version in found if version.keep is not None]


def expiry(reader: Reader, address: bytes, now: int) -> Change | None:
    """The change that purges a cell, or None if it must stay for now.

    Unlike `purge`, it frees the nonces of the cell's events. They would be most of what is left of a workflow, and
    the spent key already refuses every repeat.
    """
    turn = Turn(load(address, reader), reader, now)
    cell = turn.cell
    if cell.stored is None or not cell.may_expire or any(messages.outbox(turn, due_by=now)):
        return None
    row = reader.get(program_key := keys.program(cell.space, cell.program or ""))
    keep = row and versions.decode(row).keep
    if not isinstance(keep, int) or cell.retired_at + keep > now:
        return None
    try:
        change = removal(turn, drop_messages=False)
    except Lifecycle:  # Another cell is still to get a message from it.
        return None
    change.expect[program_key] = row  # Once a deploy that keeps cells for longer has returned, none goes early.
    for commit in stored_commits(reader, cell):
        if type(event := commit.records[0]) is Event:
            change.writes[keys.nonce(cell.space, event.origin, event.nonce)] = None
    return change


def together(changes: list[Change]) -> Change:
    """One change for the expiries of several cells. They share no row, since a program's cells own no code."""
    return Change(
        expect={key: value for change in changes for key, value in change.expect.items()},
        writes={key: value for change in changes for key, value in change.writes.items()},
        erase=[prefix for change in changes for prefix in change.erase],
        feed=[entry for change in changes for entry in change.feed],
    )
