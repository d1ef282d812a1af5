"""Commands that keep schedules.

A schedule is a cell of its own, which runs no program. So it has a history, is listed when its message bounces, and
is verified, exported and paused as any cell is.
"""

from typing import Annotated, Any

from cell_engine import checks, keys
from cell_engine.abridging import abridged
from cell_engine.answers import SOMETIMES, Answer, Receipt, Row
from cell_engine.code import compile_code
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand, Stored, Transition
from cell_engine.head import Timetable
from cell_engine.history.fold import record
from cell_engine.lookup import find_recipient
from cell_engine.outbox import TICK
from cell_engine.port import Reader, get_many, rows
from cell_engine.programs import versions
from cell_engine.programs.arguments import require_fitting
from cell_engine.rules import lifecycle, messages
from cell_engine.rules.admission import create_cell
from cell_engine.rules.ticking import NAME_PREFIX, name_of
from cell_engine.state import Cell
from cell_engine.turn import Turn, read_many
from cell_engine.values import freeze_given
from cell_engine.views import Head
from cell_model import Noun, digest, limits, pack, plain
from cell_model import records as r
from cell_model.errors import Conflict, Invalid, NotFound

# Stored schedules are found by the digest of this text, and their ids come from it, so it must never change.
SOURCE = 'fail("this cell is a schedule, and takes no events")\n'
SOURCE_PARTICLE = digest(SOURCE.encode())


class ScheduleRow(Row):
    """A schedule. `next_at` is the time of its next occurrence, and `last_at` that of the last one which fired."""

    name: str
    cell: str
    cron: str
    zone: str
    target: str
    starts: bool  # The target is a workflow program, and not a cell.
    value: Noun
    paused: bool
    next_at: int | None
    last_at: int | None
    fired: int
    skipped: int


class ScheduleView(Answer):
    """A schedule after a command, with whether that changed anything."""

    name: str
    cell: str
    cron: str
    zone: str
    target: str
    starts: bool
    value: Noun
    paused: bool
    next_at: int | None
    last_at: int | None
    fired: int
    skipped: int
    changed: bool
    head: Head
    receipt: Receipt = SOMETIMES


def live_timetable(cell: Cell) -> Timetable | None:
    table = cell.timetable
    return table if table and table.next is not None and cell.lifecycle != "retired" else None


def schedule_cells(store: Reader, space: bytes, now: int) -> list[Turn]:
    """The cells of a tenant's schedules, with those that have been removed."""
    users = rows(store, keys.CODE_USERS + space + SOURCE_PARTICLE)
    stored = get_many(store, [keys.HEADS + space + key[-keys.ID_BYTES :] for key, _ in users])
    heads = {key[len(keys.HEADS) :]: head for key, head in stored.items() if head}
    return [turn for turn in read_many(store, heads, now, operations=False) if turn.cell.timetable]


def _describe(cell: Cell, table: Timetable) -> ScheduleRow:
    return ScheduleRow(
        name=name_of(cell),
        cell=cell.hex,
        cron=table.terms.cron,
        zone=table.terms.zone,
        target=table.terms.target,
        starts=table.terms.starts,
        value=table.terms.value,
        paused=cell.lifecycle == "paused",
        next_at=table.next,
        last_at=table.last,
        fired=table.fired,
        skipped=table.skipped,
    )


def _birth(tenant: str, name: str, program: bytes = b"") -> r.Birth:
    if versions.SEPARATOR in checks.label(name, "a schedule's name"):
        raise Invalid(f"a schedule's name cannot hold a slash: {name!r}")
    return r.Birth(
        tenant=tenant,
        name=NAME_PREFIX + name,
        nonce="schedule",
        source=SOURCE_PARTICLE,
        program=program,
        file="<schedule>",
        state=None,
        grants={},
        steps=1000,
        forked_from=None,
    )


def _withdraw_ticks(turn: Turn) -> None:
    for message in messages.outbox(turn):
        if message.kind == TICK:
            record(turn, r.Delivery(message.id, message.due, message.number))


class ScheduleCommand(Transition[ScheduleView, bool]):
    """A command on one schedule. Its decision is whether it changed anything."""

    once = creates = True

    name: str

    def prepare(self, holder: Holder, request: Request) -> tuple[bytes, Transition[ScheduleView, Any]]:
        return keys.space(request.tenant) + r.cell_id(_birth(request.tenant, self.name)), self

    def decide(self, turn: Turn) -> bool:
        if live_timetable(turn.cell) is None:
            raise NotFound(f"there is no schedule {self.name!r}. `cell schedule list` shows them all")
        self.act(turn)
        return bool(turn.records)

    def act(self, turn: Turn) -> None:
        raise NotImplementedError

    def report(self, turn: Turn, decision: bool) -> ScheduleView:
        cell = turn.cell
        assert cell.timetable
        head = Head(index=cell.index, commit=cell.commit.hex())
        return ScheduleView(**_describe(cell, cell.timetable), changed=decision, head=head)


class AddSchedule(ScheduleCommand, name="add_schedule"):
    """Give a cell an event, or start a workflow, at each time of a cron expression.

    The same terms again change nothing, and other terms under the same name replace them.
    """

    role = "admin"
    route = "POST /schedules"
    quick = False  # It compiles, and reads the zone's file.

    cron: Annotated[str, "The minute, hour, day, month and weekday, as in `30 2 * * *`."]
    target: Annotated[str, "A cell, or a workflow program, which is started with the key NAME@TIME."]
    value: Annotated[Noun, Stored("the schedule's value")] = None
    zone: Annotated[str, "An IANA time zone."] = "UTC"

    def decide(self, turn: Turn) -> bool:
        from cell_engine.rules.cron import times_after  # Most processes never need the libraries.

        cell, table = turn.cell, live_timetable(turn.cell)
        lifecycle.require_unretired(cell, "schedule add")
        cron = " ".join(checks.text(self.cron, "a cron expression", checks.LABEL_BYTES).split())
        zone = checks.label(self.zone, "a time zone")
        # New terms take over from an occurrence that is overdue, and never go back before one that has fired.
        after = max(min(turn.now, (table.next or 0) - 1), table.last or 0) if table else turn.now
        if (first := next(times_after(cron, zone, after), None)) is None:
            raise Invalid(f"the cron expression {cron!r} never comes due")
        value = freeze_given(self.value, cell.chunks, limits.VALUE_BYTES, "the schedule's value")
        terms = r.Schedule(cron, zone, self.target, self._starts_workflow(turn), value, first, cell.commit)
        if table and pack(terms._replace(next=table.terms.next, after=table.terms.after)) == pack(table.terms):
            return False
        if cell.stored is None:
            compiled = compile_code(SOURCE, "<schedule>")
            create_cell(turn, _birth(keys.tenant_of(cell.address), self.name, compiled.code.program), compiled)
            turn.seal()
        elif table is None:
            lifecycle.resume(turn)
        _withdraw_ticks(turn)
        record(turn, terms._replace(after=cell.commit))
        return True

    def _starts_workflow(self, turn: Turn) -> bool:
        """Whether the target is a workflow program. Otherwise it must be a cell, or an actor that an event makes."""
        cell, target = turn.cell, checks.label(self.target, "a target")
        version = None if versions.SEPARATOR in target else versions.latest(turn.reader, cell.space, target)
        is_a_cell = turn.get(keys.name(cell.space, target)) is not None
        if version and version.is_workflow and is_a_cell:
            raise Conflict(f"{target!r} names both a workflow program and a cell; give the cell's id, or rename one")
        if version and version.is_workflow:
            versions.cell_name(target, f"{self.name}@0000-00-00T00:00:00Z")
            require_fitting(version, self.value)
            return True
        if version and not is_a_cell:
            raise Invalid(f"{target!r} is an actor program, so name one of its cells, as in {target}/KEY")
        find_recipient(turn.reader, keys.tenant_of(cell.address), target)
        return False


class PauseSchedule(ScheduleCommand, name="pause_schedule"):
    """Fire nothing until the schedule is resumed. The occurrences meanwhile are counted as skipped."""

    role = "operator"
    route = "POST /schedules/{name}/pause"

    def act(self, turn: Turn) -> None:
        lifecycle.pause(turn, after_current=False)


class ResumeSchedule(ScheduleCommand, name="resume_schedule"):
    """Let a paused schedule fire again, from its next occurrence on."""

    role = "operator"
    route = "POST /schedules/{name}/resume"

    def act(self, turn: Turn) -> None:
        lifecycle.resume(turn)


class RemoveSchedule(ScheduleCommand, name="remove_schedule"):
    """End a schedule. What it has started goes on, and its name can be used again."""

    role = "admin"
    route = "POST /schedules/{name}/remove"

    def act(self, turn: Turn) -> None:
        _withdraw_ticks(turn)
        record(turn, r.Unschedule(turn.cell.commit))
        if not turn.cell.held:
            lifecycle.resume(turn)  # A removed schedule must not be listed as paused for ever.


class ScheduleList(Answer):
    """Schedules, by name."""

    schedules: list[ScheduleRow]


class ListSchedules(StoreCommand[ScheduleList], name="schedules"):
    """The tenant's schedules."""

    role = "reader"
    route = "GET /schedules"

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> ScheduleList:
        turns = schedule_cells(holder.store, keys.space(request.tenant), holder.clock())
        cells = sorted((turn.cell for turn in turns), key=name_of)
        found: Any = [_describe(cell, table) for cell in cells if (table := live_timetable(cell))]
        built: Any = abridged(found) if request.confined else [{**row, "value": plain(row["value"])} for row in found]
        return ScheduleList(schedules=built)
