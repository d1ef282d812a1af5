"""Replaying Python cells on an app's code, for `check` and `verify`. Nothing is recorded, and no step runs."""

from collections import Counter
from itertools import product
from typing import TYPE_CHECKING, Any

from cell.worker.steps import Flow
from cell_engine.answers import Answer, Row
from cell_engine.commands.base import Command
from cell_engine.commands.listing import CellRow, ListCells, ListTenants
from cell_engine.commands.programs import ListPrograms
from cell_engine.commands.queries import Inspect
from cell_engine.commands.verifying import PythonCells, Verification, Verify
from cell_engine.rounds.protocol import Where
from cell_model.errors import Conflict, NotFound

if TYPE_CHECKING:
    from cell.client.session import Session
    from cell.python.app import App
    from cell_engine.commands.base import Progress

MOST_LISTED = 100
UNENDED = ("active", "paused")


class CodeDifference(Row):
    """A cell whose record the code does not follow, and the line at which the two part."""

    tenant: str
    cell: str
    name: str
    reason: str
    file: str | None
    line: int | None


class AppCheck(Answer):
    """How the waiting invocations and the actors' states fare on an app's code. It lists up to 100 differences."""

    ok: bool
    checked: int
    states: int  # How many actors' states were read as their classes.
    different: int
    differences: list[CodeDifference]
    not_in_app: dict[str, int]  # How many invocations wait in each Python program that the app does not have.


class _Replayer:
    def __init__(self, session: "Session", app: "App") -> None:
        from cell.python.app import require_app  # It imports asyncio, which most commands do without.

        require_app(app)
        self._session, self.app = session, app
        self.replayed, self.states, self.different = 0, 0, 0
        self.differences: list[CodeDifference] = []

    def ask(self, command: Command[Any], tenant: str, cell: str | None = None) -> Flow[Any]:
        return (yield self._session.request(command, cell)._replace(tenant=tenant, everyone=False)).answer

    def python_programs(self) -> Flow[list[tuple[str, str]]]:
        """Each program that has a version in Python, after its tenant."""
        found = []
        for tenant in (yield from self._session.ask(ListTenants())).tenants:
            for latest in (yield from self.ask(ListPrograms(), tenant)).programs:
                versions = (yield from self.ask(ListPrograms(latest.program), tenant)).programs
                if any(version.code is None for version in versions):
                    found.append((tenant, latest.program))
        return found

    def page(self, tenant: str, program: str, status: str | None, after: str | None) -> Flow[Any]:
        return self.ask(ListCells(program=program, status=status, states=False, after=after), tenant)

    def check(self, tenant: str, row: CellRow) -> Flow[None]:
        """An actor's state must fit its class, and a live invocation must replay."""
        from cell.python.app import Actor

        if isinstance(actor := self.app.programs[row.program or ""], Actor):
            self.states += 1
            try:
                view = yield from self.ask(Inspect(), tenant, row.cell)
            except NotFound:
                return None  # It has been purged since it was listed.
            try:
                actor.decode_state(view.raw["state"])
            except Exception as error:  # The class's own code runs too, and may raise anything.
                return self._note(tenant, row.cell, row.name or "", str(error), None)
        if row.status != "idle":
            self.replayed += yield from self.replay(tenant, row.cell, row.name or "", whole=False)

    def _note(self, tenant: str, cell: str, name: str, reason: str, where: Where | None) -> None:
        self.different += 1
        file, line = where or (None, None)
        if len(self.differences) < MOST_LISTED:
            found = CodeDifference(tenant=tenant, cell=cell, name=name, reason=reason, file=file, line=line)
            self.differences.append(found)

    def replay(self, tenant: str, cell: str, name: str, *, whole: bool) -> Flow[bool]:
        """Replay the live invocation or the whole history, and return whether Python code had any part in it."""
        from cell.python import rebuilding
        from cell.python.invocation import Different

        try:
            if whole:
                return bool((yield from rebuilding.replay_all(self.app, tenant, cell)))
            if invocation := (yield from rebuilding.rebuild(self.app, tenant, cell)):
                invocation.close()
        except Different as difference:
            self._note(tenant, cell, name, str(difference), difference.where)
        except NotFound:
            return False  # It has been purged since it was listed.
        return True


def check(session: "Session", app: "App") -> Flow[AppCheck]:
    replayer, not_in_app = _Replayer(session, app), Counter[str]()
    for (tenant, program), lifecycle in product((yield from replayer.python_programs()), UNENDED):
        after: str | None = ""
        while after is not None:
            page = yield from replayer.page(tenant, program, lifecycle, after or None)
            for row in page.cells:
                if program in app.programs:
                    yield from replayer.check(tenant, row)
                elif row.status != "idle":
                    not_in_app[program] += 1
            after = page.next
    return AppCheck(
        ok=not replayer.different,
        checked=replayer.replayed,
        states=replayer.states,
        different=replayer.different,
        differences=replayer.differences,
        not_in_app=dict(not_in_app),
    )


def verify(
    session: "Session", cell: str | None, head: str | None, app: "App | None", progress: "Progress | None"
) -> Flow[Verification]:
    """Check the histories, and then replay on `app` the Python cells whose programs it has."""
    replayer = None if app is None else _Replayer(session, app)
    answer = yield from session.ask(Verify(head), cell, progress)
    if replayer is None or "python" not in answer.raw:
        return answer
    if cell is None:
        yield from _replay_every_cell(replayer)
    elif (view := (yield from session.ask(Inspect(), cell))).program in replayer.app.programs:
        replayer.replayed += yield from replayer.replay(session.tenant, view.cell, view.name or "", whole=True)
    if replayer.different:
        first = replayer.differences[0]
        raise Conflict(
            f"the histories are sound, but this app does not replay {replayer.different:,} of them. In {first.name}, "
            f"{first.reason}. Give `verify` the code that ran them, or no app",
            differences=[dict(each) for each in replayer.differences],
        )
    unreplayed = max(0, answer.raw["python"]["not_replayed"] - replayer.replayed)
    answer.raw["python"] = PythonCells(replayed=replayer.replayed, not_replayed=unreplayed)
    return answer


def _replay_every_cell(replayer: _Replayer) -> Flow[None]:
    for tenant, program in (yield from replayer.python_programs()):
        after: str | None = "" if program in replayer.app.programs else None
        while after is not None:
            page = yield from replayer.page(tenant, program, None, after or None)
            for row in page.cells:
                replayer.replayed += yield from replayer.replay(tenant, row.cell, row.name, whole=True)
            after = page.next
