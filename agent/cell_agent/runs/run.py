"""Starting a run, finding it again, and seeing it through.

A node's adapters are offered every cell's operations for their act. So a run's acts are its own: the loop's
`host::model` becomes `host::model_5f0c…`, and only a process that has read this run's terms serves that. The terms
(task, workspace, pack and model) are the cell's first state, so a run keeps them whatever is deployed later.
"""

import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import cell
from cell_agent import models
from cell_agent.memory import Memory
from cell_agent.models.calling import Caller
from cell_agent.packs import ACTS, Budgets, Pack
from cell_agent.projects import find_agent
from cell_agent.runs.acts import Acts, Report, spent_budget
from cell_agent.runs.remembering import WorkspaceMemory
from cell_agent.states import RUN_PREFIX, States
from cell_agent.workspace import checked, namespace_of, toolbox_of

HOST_ACT = re.compile(rf"\bhost\s*::\s*({'|'.join(ACTS)})\b")
POLL_SECONDS = 0.1

# Given the cell and the operation that needs a person. It answers whether to look again.
Attend = Callable[[cell.Handle, Mapping[str, Any]], bool]


class Run:
    def __init__(self, node: cell.Node, reference: str) -> None:
        birth = node.cell(reference).inspect(0)
        self.node, self.id, self.name = node, birth.cell, birth.name or ""
        self._mark = self.name.rpartition("-")[2]
        # A key cannot grant these acts, so terms that come with them are the owner's.
        if not self.name.startswith(RUN_PREFIX) or f"act_{self._mark}" not in birth.grants:
            raise cell.Invalid(f"the cell {reference} is no run of an agent")
        self.terms = birth.state
        self.agent_id: str | None = self.terms.get("agent_id")

    @classmethod
    def start(
        cls, node: cell.Node, task: str, workspace: Path, options: Mapping[str, Any], agent: States | None = None
    ) -> Self:
        """Record a run of an agent's deployed pack. By default the agent is the workspace's.

        `options` may name a model's `provider`, `name`, `base_url` and `api`.
        """
        if not task.strip():
            raise cell.Invalid("the task is empty; say what the agent should do")
        agent = agent or find_agent(node, workspace)
        if agent.agent_id is not None and not agent.has_deployed():
            raise cell.NotFound(
                "this project's pack is not deployed, and the store's is another project's; "
                "run `cell agent deploy agent.toml` in the project"
            )
        pack = agent.pack()
        model = models.choose(pack.model, options)
        said = pack.guard().scrub({"task": task, "model": model._asdict()})
        mark = os.urandom(5).hex()
        made = node.create(
            HOST_ACT.sub(rf"host::\1_{mark}", pack.program()),
            initial={**said, "workspace": str(checked(workspace)), "pack": pack.noun(), "agent_id": agent.agent_id},
            allow=["emit", "sleep", *(f"{act}_{mark}" for act in ACTS)],
            ask=[f"ask_{mark}", f"stall_{mark}"],
            name=f"{RUN_PREFIX}{datetime.now(UTC):%Y%m%d-%H%M%S.%f}"[:-3] + f"-{mark}",
            file="loop.rune",
        )
        return cls(node, made.id)

    @classmethod
    def latest(cls, node: cell.Node, workspace: Path) -> Self:
        """The workspace's last unfinished run, or else its last."""
        rows = [row for row in node.list(states=False) if (row.name or "").startswith(RUN_PREFIX)]
        for row in sorted(rows, key=lambda row: (row.lifecycle != "retired", row.name), reverse=True):
            try:
                run = cls(node, row.cell)
            except (cell.Invalid, cell.NotFound):
                continue
            if run.terms["workspace"] == str(workspace.resolve()):
                return run
        raise cell.NotFound(f'no run was started in {workspace.resolve()}; start one with `cell agent run "TASK"`')

    def advance(
        self,
        options: Mapping[str, Any] | None = None,
        report: Report = lambda kind, words: None,
        attend: Attend = lambda handle, operation: False,
    ) -> dict[str, Any]:
        """Go on from wherever the run is, until it ends or needs a person who is not there."""
        first = Pack.of(self.terms["pack"])
        pack = replace(first, budgets=first.budgets.raised_to(self._deployed_budgets(first)))
        model = models.choose(self.terms["model"], options or {})
        secrets, memory, workspace = pack.guard(), Memory(self.node), Path(self.terms["workspace"])
        remembered = WorkspaceMemory(memory, self.agent_id, namespace_of(self.node, workspace), pack.budgets.warm)
        with (
            toolbox_of(self.node, pack, workspace, memory, self.agent_id) as toolbox,
            closing(Caller(model, secrets)) as caller,
        ):
            adapters = Acts(pack, toolbox, remembered, caller, secrets, report).adapters(self._mark)
            with cell.open(self.node, adapters=adapters, tenant=self.node.tenant_id) as serving:
                event = {"task": self.terms["task"], "budgets": asdict(first.budgets)}
                view = self._see_through(serving.cell(self.id), event, attend)
        return self._answer(view)

    def _deployed_budgets(self, first: Pack) -> Budgets:
        """Budgets are all that a run takes from a later deploy, and it does not need one to be readable."""
        try:
            return States(self.node, self.agent_id).pack().budgets
        except cell.Denied:
            return first.budgets

    def _see_through(self, handle: cell.Handle, event: dict[str, Any], attend: Attend) -> cell.View:
        view: cell.View = handle.inspect()
        if view.operation and self._is_stalled(view):
            handle.approve(view.operation)
        while True:
            try:
                view = handle.submit(event, nonce=self.name, origin="admin:run")  # a repeat admits nothing, and goes on
            except cell.Error as error:
                if error.view is None:
                    raise
                handle.retire()
                fault = error.view.fault
                raise type(error)(f"the run ended: {fault}", run=self.name, cell=self.id, fault=fault) from None
            if view.status in ("idle", "cancelled"):
                handle.retire()
                return view
            if view.lifecycle == "paused":
                return view
            if self._is_stalled(view) and spent_budget(view.arguments):
                raise self._budget_error(view.arguments, stalled=True)
            if self._is_stalled(view):
                message = f"{view.arguments}. Nothing is lost, and continuing the run tries again"
                raise cell.Faulted(message, run=self.name, cell=self.id, fault=view.arguments, stalled=True)
            if view.status not in ("awaiting-approval", "unknown-outcome"):
                time.sleep(POLL_SECONDS)
            elif not attend(handle, next(wait for wait in view.pending if wait.status == view.status)):
                return view

    def _is_stalled(self, view: cell.View) -> bool:
        return bool(view.status == "awaiting-approval" and view.act == f"stall_{self._mark}")

    def _answer(self, view: cell.View) -> dict[str, Any]:
        which = {"run": self.name, "cell": self.id}
        if view.status != "idle":
            waiting = ("status", "lifecycle", "operation", "attempt", "arguments", "next")
            shown = {name: view[name] for name in waiting} | {"doubt": view.pending[0].doubt if view.pending else None}
            if view.attempt and view.act == f"model_{self._mark}":  # nobody can supply a model's answer
                shown |= {"arguments": None, "next": f"cell retry {self.id} {view.operation} {view.attempt}"}
            return {**which, "answer": None, **shown}
        result = view.state if isinstance(view.state, dict) else {"answer": view.state}
        if spent_budget(result):
            raise self._budget_error(result, stalled=False)
        return {**result, **which, "status": "done"}

    def _budget_error(self, shortfall: Mapping[str, Any], *, stalled: bool) -> cell.Limit:
        spent = shortfall["spent"]
        setting = f"`budgets.{spent}` in the pack and deploy it"
        if spent == "answer":
            setting += " (or give the model's server a larger context)"
        if stalled:
            message = f"the run has used up a budget, and is paused. Raise {setting}, and then continue the run"
        else:
            message = f"the run ended, having used up a budget. For a new run, raise {setting}"
        return cell.Limit(message, **{**shortfall, "run": self.name, "cell": self.id, "stalled": stalled})
