"""`status`: how many cells and operations there are of each kind, and whether any needs a person.

It reads the counts of groups, and the first member of each group that waits. So its cost follows the number of
programs, schedules, acts and workers, and not the number of cells.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cell_engine import keys, views
from cell_engine.answers import Answer, Row
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand
from cell_engine.commands.schedules import live_timetable, schedule_cells
from cell_engine.lists import groups
from cell_engine.lists.groups import Group
from cell_engine.port import Reader
from cell_engine.rules import leases
from cell_engine.turn import Turn, load, read_many
from cell_engine.workers import live_workers

MOST_TIMERS_READ = 500


class Counts(Row):
    """How many cells there are, and how many of them `list` gives with `faulted` or with each word for `status`."""

    cells: int
    faulted: int
    statuses: dict[str, int]
    lifecycles: dict[str, int]
    endings: dict[str, int]


class ProgramCounts(Counts):
    """The counts of one program's cells, or with no program of the cells that stand alone and are not schedules."""

    program: str | None


class WaitingRow(Row):
    """Open operations that are alike. With no act, they are cells that are ready or stuck."""

    program: str | None
    act: str | None
    status: str
    count: int
    oldest_at: int
    oldest_age_ms: int


class Attention(Row):
    """What waits for a person: two kinds of operation, and the cells that are stuck or listed under `faults`."""

    unknown_outcomes: int
    approvals: int
    faults: int


class WorkerRow(Row):
    """A live worker."""

    worker: str
    acts: list[str]


class StoreStatus(Answer):
    """The figures of a tenant. It is `ok` if nothing needs a person."""

    tenant: str
    ok: bool
    attention: Attention
    cells: int
    faulted: int
    statuses: dict[str, int]
    lifecycles: dict[str, int]
    endings: dict[str, int]
    programs: list[ProgramCounts]
    schedules: int
    operations: int
    waiting: list[WaitingRow]
    timer_lag_ms: int
    workers: list[WorkerRow]


class GetStatus(StoreCommand[StoreStatus], name="status"):
    """Count the tenant's cells and what waits, and say whether anything needs a person."""

    role = "reader"
    route = "GET /status"

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> StoreStatus:
        census = Census(holder.store, keys.space(request.tenant), holder.clock())
        waiting, cells = census.waiting(), list(census.cells())
        by_status: Counter[str] = Counter()
        for row in waiting:
            by_status[row["status"]] += row["count"] if row["act"] else 0
        attention = Attention(
            unknown_outcomes=by_status["unknown-outcome"] - census.awaiting_lookups(),
            approvals=by_status["awaiting-approval"],
            faults=sum(count for group, count in cells if group.has_faults),
        )
        by_program = defaultdict(list)
        for tally in cells:
            by_program[tally.group.program].append(tally)
        schedules = schedule_cells(holder.store, keys.space(request.tenant), holder.clock())
        by_program[None] += [Tally(_group_of(turn), -1) for turn in schedules]
        programs = [ProgramCounts(program=name, **_counts(by_program[name])) for name in sorted(by_program, key=_text)]
        return StoreStatus(
            tenant=request.tenant,
            ok=not any(attention.values()),
            attention=attention,
            **_counts(cells),
            programs=[row for row in programs if row["cells"] > 0],
            schedules=sum(live_timetable(turn.cell) is not None for turn in schedules),
            operations=by_status.total(),
            waiting=waiting,
            timer_lag_ms=census.timer_lag(),
            workers=_workers(holder, request, waiting),
        )


class Tally(NamedTuple):
    group: Group
    members: int


class Census:
    """A tenant's groups, with the leases applied to them."""

    def __init__(self, store: Reader, space: bytes, now: int) -> None:
        self._store, self._space, self._now = store, space, now
        self._groups = groups.groups_in(store, space)
        # The leases are read second, so that an attempt which begins in between is not taken for a lost one.
        self._live = {groups.taker_digest(name) for name, _ in leases.live(store, now)}

    def _status(self, group: Group) -> str | None:
        return "running" if group.taker in self._live else group.status

    def cells(self) -> Iterator[Tally]:
        """Every cell, once, in a group that has its present status."""
        idle = Counter({group.program: count for group, count in self._groups.items() if group.kind == groups.MADE})
        for group, count in self._groups.items():
            if group.kind != groups.CELLS:
                continue
            idle[group.program] -= count
            if group.status is not None:
                yield Tally(group._replace(status=self._status(group)), count)
                continue
            for member in groups.members(self._store, self._space, [group], b"", count):
                turn = Turn(load(self._space + member.cell, self._store), self._store, self._now)
                yield Tally(group._replace(status=views.status_of(turn)), 1)
        for program, count in idle.items():
            if count:
                yield Tally(Group(groups.CELLS, program, "idle", lifecycle="active"), count)

    def waiting(self) -> list[WaitingRow]:
        """The longest wait comes first."""
        found: dict[tuple[str | None, str | None, str], WaitingRow] = {}
        for group, count in self._groups.items():
            if group.kind == groups.WAITS and (oldest := groups.first_member(self._store, self._space, group)):
                program, act, status = like = group.program, group.act, self._status(group) or ""
                at = oldest.time
                if like in found:
                    count, at = count + found[like]["count"], min(at, found[like]["oldest_at"])
                age = max(0, self._now - at)
                found[like] = WaitingRow(
                    program=program, act=act, status=status, count=count, oldest_at=at, oldest_age_ms=age
                )
        return sorted(found.values(), key=lambda row: row["oldest_at"])

    def awaiting_lookups(self) -> int:
        """How many unknown outcomes their adapters will settle by themselves."""
        counts = self._groups.items()
        return sum(count for group, count in counts if group.has_lookup and self._status(group) == "unknown-outcome")

    def timer_lag(self) -> int:
        """For how long the most overdue timer has been due. If many others lie before it, this is an upper bound."""
        overdue = self._store.scan(keys.TIMERS, keys.TIMERS + keys.number(self._now), MOST_TIMERS_READ)
        for key, _ in overdue:
            due, address = keys.split_timer(key)
            if address.startswith(self._space) and self._should_have_fired(address, key.partition(address)[2]):
                return self._now - due
        return self._now - due if len(overdue) == MOST_TIMERS_READ else 0

    def _should_have_fired(self, address: bytes, tag: bytes) -> bool:
        """A timer stays due while it watches an attempt that is running, and while a copy's messages are held."""
        if (head := self._store.get(keys.HEADS + address)) is None:
            return False
        (turn,) = read_many(self._store, {address: head}, self._now, operations=False)
        if len(tag) != keys.ID_BYTES:  # It is a message's, since an operation's tag is its id.
            return not turn.cell.held
        operation = turn.operation(tag)
        attempt = operation.unsettled if operation else None
        return not (attempt and (leases.is_running(turn, attempt) or leases.is_overrunning(turn, attempt)))


def _workers(holder: Holder, request: Request, waiting: list[WaitingRow]) -> list[WorkerRow]:
    """Of the acts of the owner's workers, a tenant is told only those that its own cells wait for."""
    known = {row["act"] for row in waiting}
    return [
        WorkerRow(
            worker=each.name, acts=[act for act in each.acts if each.tenant or not request.confined or act in known]
        )
        for each in live_workers(holder.store, holder.clock(), request.tenant)
    ]


def _group_of(turn: Turn) -> Group:
    cell = turn.cell
    return Group(groups.CELLS, cell.program, views.status_of(turn), lifecycle=cell.lifecycle, faulted=cell.is_faulted)


def _counts(tallies: list[Tally]) -> Counts:
    def by(field: str) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for group, members in tallies:
            if word := getattr(group, field):
                counts[word] += members
        return dict(sorted((+counts).items()))

    return Counts(
        cells=sum(tally.members for tally in tallies),
        faulted=sum(tally.members for tally in tallies if tally.group.faulted),
        statuses=by("status"),
        lifecycles=by("lifecycle"),
        endings=by("ending"),
    )


def _text(name: str | None) -> str:
    return name or ""
