"""One tenant's agent, driven by a server.

A run's acts are its own, so no adapter of the server's can serve them. The service looks for runs in its workspace
whose act nobody serves, and advances each on a thread until it waits for a person again.
"""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any, NamedTuple

import cell
from cell_agent import models
from cell_agent.models.calling import Caller
from cell_agent.own import RUN_PREFIX
from cell_agent.projects import find_agent
from cell_agent.runs import Run, Watcher
from cell_agent.workspace import checked

LOG = logging.getLogger("cell.agent")
POLL_SECONDS = 0.3
PAUSE_AFTER_ERROR_SECONDS = 30
MOST_RUNS_AT_ONCE = 8
PROGRAM = "agent"
PROGRAM_FILE = "scheduled-agent.rune"
PROGRAM_SOURCE = "/// A schedule with this target gives the agent a task.\nworkflow;\nhost::agent_schedule(~key)\n"


class Drive(NamedTuple):
    thread: Thread
    interrupt: Event


class Service:
    def __init__(self, store: str | None, tenant: str, role: str, workspace: Path) -> None:
        """It raises if the tenant's agent could not run. `role` is the lowest that may give the agent a task."""
        self.role, self.workspace, self.leave = role, checked(workspace), Event()
        self._drives: dict[str, Drive] = {}
        self._lock = Lock()  # It guards `_drives`, which the poller, requests and the drives all change.
        self._paused_until: dict[str, float] = {}
        self._foreign: set[str] = set()  # These cells are no runs, or belong to another workspace.
        adapter = cell.adapter("agent_schedule", idempotent=True, attempts=5)(self._start_scheduled)
        self.node = cell.open(store, tenant=tenant, adapters=[adapter])
        try:
            self._prepare()
        except BaseException:
            self.node.close()
            raise
        self._poller = Thread(target=self._poll, name=f"agent of {tenant}", daemon=True)
        self._poller.start()

    def close(self) -> None:
        """Wait for the effects under way. The next server goes on with the runs."""
        self.leave.set()
        self._poller.join()
        with self._lock:
            drives = list(self._drives.values())
        for drive in drives:
            drive.thread.join()
        self.node.close()

    def open_session(self, name: str, user_id: str | None = None) -> Run:
        return self._own(Run.open_session(self.node, name, self.workspace, {}, user_id=user_id))

    def find_session(self, name: str) -> Run:
        return self._own(Run.find_session(self.node, name, self.workspace))

    def interrupt(self, session: Run) -> bool:
        """Return whether there was a turn to end: one that this server drives, or that no process is at work on."""
        with self._lock:
            if drive := self._drives.get(session.id):
                drive.interrupt.set()
                return True
            return self._interrupt_waiting(session)

    def _interrupt_waiting(self, run: Run) -> bool:
        view = self.node.cell(run.id).inspect()
        is_waiting = view.status == "awaiting-approval" or bool(view.unserved)
        if is_waiting:
            self._start(run, interrupted=True)
        return is_waiting

    def _own(self, session: Run) -> Run:
        if session.terms["workspace"] != str(self.workspace):
            raise cell.Conflict(f"the session {session.session!r} works in another directory; choose another name")
        return session

    def _prepare(self) -> None:
        agent, tenant = find_agent(self.node, self.workspace), self.node.tenant_id
        if not agent.has_deployed():
            raise cell.NotFound(
                f"{tenant} has no agent; run `cell agent deploy agent.toml --tenant {tenant}` in {self.workspace}"
            )
        pack = agent.pack()
        # This sends nothing. It loads the model's SDK now, so that the first runs do not all do so at once.
        Caller(models.choose(pack.model, {}), pack.guard()).close()
        if any(row.program == PROGRAM and row.file != PROGRAM_FILE for row in self.node.programs()):
            LOG.warning("%s has a program of its own named `%s`, so no schedule can start its agent", tenant, PROGRAM)
        else:
            self.node.deploy(PROGRAM_SOURCE, PROGRAM, allow=["agent_schedule"], file=PROGRAM_FILE)

    def _start_scheduled(self, effect: cell.Effect) -> dict[str, Any]:
        """Any submitter can start the workflow, so the task is read from the schedule, which only an admin can add."""
        key = effect.arguments
        due = [row for row in self.node.schedules() if row.target == PROGRAM and key == _latest_key(row)]
        if not due:
            raise cell.Failed("only the latest occurrence of a schedule starts the agent")
        if not isinstance(task := due[0].value, str):
            raise cell.Failed("the value of a schedule for the agent is its task, as JSON text")
        try:
            session = self.open_session(str(key).replace("/", "-"))
            session.send(task, nonce="schedule", origin=f"admin:schedule:{due[0].name}")
        except (cell.Invalid, cell.NotFound, cell.Denied, cell.Conflict) as error:
            raise cell.Failed(str(error)) from None
        return {"session": session.session, "cell": session.id}

    def _poll(self) -> None:
        while not self.leave.wait(POLL_SECONDS):
            try:
                waiting = self.node.pending(status="awaiting-executor")
                with self._lock:
                    for row in waiting:
                        if (row.name or "").startswith(RUN_PREFIX) and len(self._drives) < MOST_RUNS_AT_ONCE:
                            self._consider(row.cell)
            except cell.Error as error:
                LOG.warning("cannot look for runs: %s", error)

    def _consider(self, reference: str) -> None:
        if reference in self._drives or reference in self._foreign:
            return
        if self._paused_until.get(reference, 0) > time.monotonic() or not self.node.cell(reference).inspect().unserved:
            return
        with suppress(cell.Invalid):
            if (run := Run(self.node, reference)).terms["workspace"] == str(self.workspace):
                self._start(run)
                return
        self._foreign.add(reference)

    def _start(self, run: Run, *, interrupted: bool = False) -> None:
        watcher = Watcher(leave=self.leave)
        if interrupted:
            watcher.interrupt.set()
        thread = Thread(target=self._drive, args=(run, watcher, interrupted))
        self._drives[run.id] = Drive(thread, watcher.interrupt)
        thread.start()

    def _drive(self, run: Run, watcher: Watcher, began_interrupted: bool) -> None:
        self._advance(run, watcher)
        with self._lock, suppress(cell.Error):
            del self._drives[run.id]
            # An interrupt that came just as the run stopped to wait for approval has not been acted on.
            if watcher.interrupt.is_set() and not (began_interrupted or self.leave.is_set()):
                self._interrupt_waiting(run)

    def _advance(self, run: Run, watcher: Watcher) -> None:
        try:
            run.advance(watcher=watcher)
        except cell.Error as error:
            if "run" not in error.details:  # Otherwise the run has stalled or ended, and its history says why.
                LOG.warning("cannot advance the run %s: %s", run.id, error)
                self._paused_until[run.id] = time.monotonic() + PAUSE_AFTER_ERROR_SECONDS
        except Exception:
            LOG.exception("cannot advance the run %s", run.id)
            self._paused_until[run.id] = time.monotonic() + PAUSE_AFTER_ERROR_SECONDS


def _latest_key(schedule: Mapping[str, Any]) -> str | None:
    if schedule["last_at"] is None:
        return None
    return f"{schedule['name']}@{datetime.fromtimestamp(schedule['last_at'] // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
