"""Pydantic AI's conformance suite for engines, which that package publishes, run against cell."""

import asyncio
import time
from bisect import bisect_left
from contextlib import closing

import pytest
from pydantic_ai.durable_exec import conformance

import cell
from cell.pydantic_ai import CellDurability
from cell.stores.memory import MemoryStore


class RewindableStore(MemoryStore):
    """It keeps its commits, so that it can be copied as a crash after any of them would have left it."""

    def __init__(self, changes=()):
        super().__init__()
        self.changes = []
        for change in changes:
            self.commit(change)

    def commit(self, change):
        super().commit(change)
        self.changes.append(change)


def settled_steps(node):
    """Each step that has ended, in order, as its name and whether it succeeded."""
    if not node.list():
        return []
    records = [record for commit in node.cell("run/1").history(limit=4096).history for record in commit["records"]]
    steps = {
        record["id"]: record["arguments"]
        for record in records
        if record["kind"] == "operation" and record["act"].endswith("step")
    }
    ends = [record for record in records if record["kind"] in ("outcome", "failure") and record["operation"] in steps]
    names = {id: given if isinstance(given, str) else given["step"] for id, given in steps.items()}
    return [(names[end["operation"]].partition("__")[2], end["kind"] == "outcome") for end in ends]


class Engine:
    name = "cell"

    def durability(self):
        return CellDurability()

    async def run(self, agent, prompt):
        self.app, self.prompt = cell.App(), prompt

        @self.app.workflow
        async def run(prompt: str) -> None:
            try:
                self.output = (await agent.run(prompt)).output
            except Exception as error:
                self.output = error

        self.first_store = RewindableStore()
        return await asyncio.to_thread(self._finish, self.first_store)

    async def recover(self, run, *, after=None):
        """A new node takes the store over as it stood when that many steps had ended, and replays them."""
        changes = self.first_store.changes

        def count_at(length):
            with closing(cell.testing.Node(store=RewindableStore(changes[:length]))) as node:
                return len(settled_steps(node))

        wanted = len(run.units) + len(run.failed) if after is None else after
        length = bisect_left(range(len(changes)), wanted, key=count_at)
        return await asyncio.to_thread(self._finish, RewindableStore(changes[:length]))

    def _finish(self, store):
        self.output = AssertionError("the workflow's code was not run")
        with cell.open(store, app=self.app) as node:
            run = node.cell("run/1") if node.list() else node.start("run", "1", self.prompt)
            # `result` would replay on this thread beside the worker, and the suite's recorder would hear both.
            while not (view := run.inspect()).ending:
                assert view.status not in ("stuck", "unknown-outcome"), view
                time.sleep(0.005)
            steps = settled_steps(node)
        units, failed = [name for name, ok in steps if ok], [name for name, ok in steps if not ok]
        return conformance.EngineRun("run/1", self.output, units=units, failed=failed)


class TestConformance(conformance.DurableEngineSuite):
    """No case is declared as less than supported. The tests are plain ones, since anyio's plugin is not loaded."""

    pytestmark = []  # noqa: RUF012

    @pytest.fixture
    def engine(self):
        return Engine()

    def test_case(self, case_name, engine, can_fork_mid_run, count_requests, tmp_path):
        asyncio.run(super().test_case(case_name, engine, can_fork_mid_run, count_requests, tmp_path))

    def test_scenario(self, scenario_name, engine, can_fork_mid_run, count_requests, tmp_path):
        asyncio.run(super().test_scenario(scenario_name, engine, can_fork_mid_run, count_requests, tmp_path))

    def test_concurrent_units_keep_their_results(self, engine):
        asyncio.run(super().test_concurrent_units_keep_their_results(engine))
