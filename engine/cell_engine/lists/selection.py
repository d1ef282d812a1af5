"""Choosing cells by filters, and going through them a page at a time."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple, get_args

from cell_engine import checks, keys, views
from cell_engine.head import WorkflowEnding
from cell_engine.lists import groups
from cell_engine.lists.glancing import Glance, glance
from cell_engine.lists.groups import Group, Member
from cell_engine.lists.searching import Search
from cell_engine.lists.where import Where
from cell_engine.port import Reader, get_many
from cell_engine.statuses import CellStatus
from cell_engine.turn import Turn, read_many
from cell_engine.views import LifecycleName
from cell_model import limits
from cell_model.errors import Invalid, NotFound

ListFilter = Literal[CellStatus, LifecycleName, WorkflowEnding, "imported"]

# However few of them match, one page looks at no more cells than this, and `where` takes about this many steps.
MOST_LOOKED_AT = 10_000
MOST_STEPS = limits.DEFAULT_STEPS
HEADS_AT_ONCE, CELLS_AT_ONCE = 250, 32


class Candidate(NamedTuple):
    member: Member
    head: bytes


class Selection:
    """The filters of a command. A cell must pass them all."""

    def __init__(
        self,
        program: str | None = None,
        where: str | None = None,
        status: str | None = None,
        faulted: bool = False,
        search: str | None = None,
        attention: bool = False,
    ) -> None:
        require_known(status, get_args(ListFilter))
        self.program = None if program is None else checks.label(program, "a program's name")
        self.where = None if where is None else Where(where)
        self.status, self.faulted, self.attention = status, faulted, attention
        self.search = Search(search)

    def matches(self, turn: Turn) -> bool:
        cell = turn.cell
        if self.program not in (None, cell.program) or not self._has_standing(turn):
            return False
        return self._has_content(cell.id, Glance(cell.name, cell.state, cell.key, cell.progress, cell.chunks), turn.now)

    def page(
        self, store: Reader, space: bytes, now: int, after: str | None, limit: int
    ) -> tuple[Iterator[Turn], str | None]:
        """Up to `limit` of the cells that match, oldest first, and the cursor of the next page if there may be one."""
        members = groups.members(store, space, self._cell_groups(store, space), position_of(after), limit + 1)
        found, following = self.sift(store, space, now, members, limit)
        return filter(self._has_standing, turns_of(store, space, now, found)), following

    def sift(
        self, store: Reader, space: bytes, now: int, members: Iterator[Member], limit: int
    ) -> tuple[list[Candidate], str | None]:
        """The first members whose cells pass `where` and `search`, and the cursor that comes after them."""
        found: list[Candidate] = []
        is_sifting, looked_at = bool(self.where or self.search), 0
        while batch := list(islice(members, HEADS_AT_ONCE if is_sifting else limit - len(found))):
            addresses = [space + member.cell for member in batch]
            heads = get_many(store, [keys.HEADS + address for address in dict.fromkeys(addresses)])
            for member, address in zip(batch, addresses, strict=True):
                looked_at += 1
                head = heads[keys.HEADS + address]  # It is None if the cell has just been purged.
                if head and (not is_sifting or self._has_content(member.cell, glance(address, store, head), now)):
                    found.append(Candidate(member, head))
                is_spent = looked_at == MOST_LOOKED_AT or (self.where and self.where.steps > MOST_STEPS)
                if len(found) == limit or is_spent:
                    has_more = member is not batch[-1] or next(members, None)
                    return found, member.position.hex() if has_more else None
        return found, None

    def groups_of_program(self, store: Reader, space: bytes) -> list[Group]:
        found = [group for group in groups.groups_in(store, space) if self.program in (None, group.program)]
        if not found and self.program and store.get(keys.program(space, self.program)) is None:
            raise NotFound(f"there is no program {self.program!r}. `cell programs` shows them all")
        return found

    def _has_content(self, id: bytes, cell: Glance, now: int) -> bool:
        if self.search and not self.search.finds([id], cell.name):
            return False
        return not self.where or self.where.holds(id.hex(), cell.state, cell.key, cell.progress, now, cell.chunks)

    def _has_standing(self, turn: Turn) -> bool:
        cell = turn.cell
        if (self.faulted and not cell.is_faulted) or (self.attention and not (cell.faults or cell.stuck)):
            return False
        if self.status in (None, cell.lifecycle, cell.ending) or (self.status == "imported" and cell.imported):
            return True
        return self.status == views.status_of(turn)

    def _cell_groups(self, store: Reader, space: bytes) -> Iterable[Group]:
        """The groups in which a cell that matches can be."""
        ours = self.groups_of_program(store, space)
        if self.status in (None, "idle", "active") and not self.faulted and not self.attention:
            return [group for group in ours if group.kind == groups.MADE]
        return [group for group in ours if group.kind == groups.CELLS and self._may_hold_match(group)]

    def _may_hold_match(self, group: Group) -> bool:
        if (self.faulted and not group.faulted) or (self.attention and not group.has_faults):
            return False
        if self.status in get_args(CellStatus) and group.status is None:
            return True
        named = (None, group.status, group.lifecycle, group.ending, "imported" if group.imported else None)
        return self.status in named or (self.status == "running" and group.taker is not None)


def turns_of(store: Reader, space: bytes, now: int, found: list[Candidate], operations: bool = True) -> Iterator[Turn]:
    """A turn for each candidate. Few are alive at a time, which spares the garbage collector most of its work."""
    for start in range(0, len(found), CELLS_AT_ONCE):
        batch = [(space + member.cell, head) for member, head in found[start : start + CELLS_AT_ONCE]]
        turns = {turn.cell.address: turn for turn in read_many(store, dict(batch), now, operations)}
        yield from (turns[address] for address, _ in batch)


def position_of(cursor: str | None) -> bytes:
    return checks.cursor(cursor, groups.POSITION_BYTES) if cursor else b""


def require_known(status: str | None, known: tuple[str, ...]) -> None:
    if status is not None and status not in known:
        raise Invalid(f"there is no status {status!r}; choose from {', '.join(known)}")
