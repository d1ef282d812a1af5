"""Starting a run or a session, finding it again, and seeing it through.

A node's adapters are offered every cell's operations for their act. So a run's acts are its own: the loop's
`host::model` becomes `host::model_5f0c…`, and only a process that has read this run's terms serves that. The terms
(task, user, workspace, pack and model) are the cell's first state, so a run keeps them whatever is deployed later.

A session is a run that takes many tasks. Each is an event of its cell, and the conversation is the cell's state.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import cell
from cell_agent import models
from cell_agent.briefs import estimate_tokens
from cell_agent.memory import Memory
from cell_agent.memory.owners import check_name
from cell_agent.own import RUN_PREFIX, SESSION_PREFIX, birth_of_run, is_run, mark_of
from cell_agent.packs import ACTS, Pack
from cell_agent.projects import find_agent, label_of, project_of
from cell_agent.runs.acts import Acts, Adapters
from cell_agent.runs.answers import Answers
from cell_agent.runs.driving import ENDED, POLL_SECONDS, Driver
from cell_agent.runs.remembering import WorkspaceMemory
from cell_agent.runs.watching import Watcher
from cell_agent.states import States
from cell_agent.workspace import checked, namespace_of, toolbox_of

HOST_ACT = re.compile(rf"\bhost\s*::\s*({'|'.join(ACTS)})\b")
LONGEST_NAME_BYTES = 200
ORIGIN = "admin:run"


class Run:
    def __init__(self, node: cell.Node, reference: str) -> None:
        birth = node.cell(reference).inspect(0)
        if not is_run(birth.name or "", birth.grants):
            raise cell.Invalid(f"the cell {reference} is no run of an agent")
        self.node, self.id, self.name = node, birth.cell, birth.name or ""
        self.terms = birth.state
        self._first_pack = Pack.of(self.terms["pack"])
        self.agent_id: str | None = self.terms.get("agent_id")
        self.session: str | None = self.terms.get("session")
        self.user_id: str | None = self.terms.get("user_id")

    @classmethod
    def start(
        cls,
        node: cell.Node,
        task: str,
        workspace: Path,
        options: Mapping[str, Any],
        agent: States | None = None,
        *,
        user_id: str | None = None,
    ) -> Self:
        """Record a run of an agent's deployed pack. By default the agent is the workspace's.

        `options` may name a model's `provider`, `name`, `base_url` and `api`. What the run remembers is `user_id`'s.
        """
        name = f"{RUN_PREFIX}{datetime.now(UTC):%Y%m%d-%H%M%S.%f}"[:-3] + f"-{os.urandom(5).hex()}"
        return cls(node, _create(node, name, {"task": task}, workspace, options, agent, user_id))

    @classmethod
    def open_session(
        cls,
        node: cell.Node,
        name: str,
        workspace: Path,
        options: Mapping[str, Any],
        agent: States | None = None,
        *,
        user_id: str | None = None,
    ) -> Self:
        """Return the session of this name in the workspace's project, which is made as a run is if there is none.

        A session that exists keeps its user, so a `user_id` other than that one is a conflict.
        """
        with suppress(cell.NotFound):
            return cls.find_session(node, name, workspace).for_user(user_id)
        cell_name = _session_cell(node, name, workspace)
        with suppress(cell.Conflict):  # Another process came first.
            _create(node, cell_name, {"session": name}, workspace, options, agent, user_id)
        return cls(node, cell_name).for_user(user_id)

    @classmethod
    def find_session(cls, node: cell.Node, name: str, workspace: Path) -> Self:
        try:
            return cls(node, _session_cell(node, name, workspace))
        except cell.NotFound:
            raise cell.NotFound(f"this project has no session {name!r}; `cell agent sessions` lists them") from None

    @classmethod
    def latest(cls, node: cell.Node, workspace: Path, *, user_id: str | None = None) -> Self:
        """Return the workspace's last unfinished run or session, or else its last. A `user_id` keeps to that user's."""

        def rank(row: Mapping[str, Any]) -> tuple[bool, int, str]:
            is_session = row["name"].startswith(SESSION_PREFIX)
            is_unfinished = row["lifecycle"] != "retired" and not (is_session and row["status"] == "idle")
            return is_unfinished, row["changed_at" if is_session else "created_at"], row["name"]

        rows = [row for row in node.list(search=RUN_PREFIX, states=False) if (row.name or "").startswith(RUN_PREFIX)]
        for row in sorted(rows, key=rank, reverse=True):
            with suppress(cell.Invalid, cell.NotFound):
                run = cls(node, row.cell)
                if run.terms["workspace"] == str(workspace.resolve()) and user_id in (None, run.user_id):
                    return run
        where = f"in {workspace.resolve()}" + ("" if user_id is None else f" for the user {user_id!r}")
        raise cell.NotFound(f'no run was started {where}; start one with `cell agent run "TASK"`')

    def for_user(self, user_id: str | None) -> Self:
        """Return this run, unless a user is named and the run was not started for them."""
        if check_name("user_id", user_id) in (None, self.user_id):
            return self
        subject = f"the session {self.session!r}" if self.session else f"the run {self.name}"
        began = "with no user" if self.user_id is None else "for another user"
        raise cell.Conflict(f"{subject} was started {began}, so {user_id!r} cannot continue it; start a separate one")

    def send(self, task: str, nonce: str | None = None, origin: str = ORIGIN) -> cell.EventView:
        """Give a session its next task, and leave it to whichever process advances the session."""
        return self.node.cell(self.id).submit(self._message(task), nonce=nonce, origin=origin, wait=0)

    def advance(
        self,
        options: Mapping[str, Any] | None = None,
        watcher: Watcher | None = None,
        *,
        task: str | None = None,
        nonce: str | None = None,
    ) -> dict[str, Any]:
        """Go on from wherever the run is, until it ends or needs a person who is not there.

        A session may be given a `task`, which it takes after any that it has. The same `nonce` is the same turn.
        """
        watcher, answers = watcher or Watcher(), Answers(self.name, self.id, self.session)
        event: dict[str, Any] | None = None
        if task is not None:
            event, nonce = self._message(task), nonce or os.urandom(16).hex()
        elif not self.session:
            event, nonce = {"task": self.terms["task"], "budgets": asdict(self._first_pack.budgets)}, self.name
        read_pack = self._pack if self.session else cache(self._pack)
        with (
            closing(Adapters(read_pack, partial(self._open_acts, options or {}, watcher))) as adapters,
            cell.open(self.node, adapters=adapters.start(mark_of(self.name)), tenant=self.node.tenant_id) as serving,
        ):
            handle, wait = serving.cell(self.id), POLL_SECONDS if watcher.leave else None
            # To submit an event again admits nothing, and goes on with it.
            go_on = partial(handle.submit, event, nonce=nonce, origin=ORIGIN) if event else handle.run
            try:
                view = Driver(handle, watcher).see_through(partial(go_on, wait=wait))
            except cell.Error as error:
                if error.view is None:
                    raise
                self._retire_unless_session()
                raise answers.ended(type(error), error.view.fault) from None
        if view.status in ENDED:
            self._retire_unless_session()
        return answers.of(view)

    @contextmanager
    def _open_acts(self, options: Mapping[str, Any], watcher: Watcher, pack: Pack) -> Iterator[Acts]:
        model = models.choose(self._model_settings(pack), options)
        from cell_agent.models.calling import Caller  # It takes seconds to import, and only this needs it.

        secrets, memory, workspace = pack.guard(), Memory(self.node), Path(self.terms["workspace"])
        namespace = namespace_of(self.node, workspace)
        remembered = WorkspaceMemory(memory, self.user_id, self.agent_id, namespace, pack.budgets.warm)
        with (
            toolbox_of(self.node, pack, workspace, memory, self.agent_id, self.session, self.user_id) as toolbox,
            closing(Caller(model, secrets)) as caller,
        ):
            yield Acts(pack, toolbox, remembered, caller, secrets, watcher)

    def _message(self, task: str) -> dict[str, Any]:
        if not self.session:
            raise cell.Invalid(f"{self.name} is a run of one task; only a session takes more")
        pack = self._pack()
        _check_task(task, pack)
        return {"task": pack.guard().scrub(task)}

    def _pack(self) -> Pack:
        """A run takes only larger budgets from a later deploy. A session may last for months, so it takes it all."""
        first, agent = self._first_pack, States(self.node, self.agent_id)
        if self.session:
            deployed = agent.pack()
            return replace(deployed, secrets=[*deployed.secrets, *first.secret_names()])
        with suppress(cell.Denied):
            return replace(first, budgets=first.budgets.raised_to(agent.pack().budgets))
        return first

    def _model_settings(self, pack: Pack) -> Mapping[str, Any]:
        """A session keeps the model that it began with until a deploy changes `[model]`.

        An owner who moves the agent to another provider or server expects nothing more to go to the old one.
        """
        begun_with: dict[str, Any] = self.terms["model"]
        if pack.model == self._first_pack.model:
            return begun_with
        return pack.model if pack.model.keys() & {"provider", "name", "base_url"} else begun_with | pack.model

    def _retire_unless_session(self) -> None:
        if not self.session:
            self.node.cell(self.id).retire()


def list_sessions(node: cell.Node, workspace: Path) -> list[dict[str, Any]]:
    """Return the sessions of the workspace's project, the one that changed last first."""
    found = []
    for row in sorted(node.list(search=SESSION_PREFIX, states=False), key=lambda row: -row.changed_at):
        birth = birth_of_run(node, row.cell, row.name)
        terms = birth.state if birth else {}
        name, user_id = terms.get("session"), terms.get("user_id")
        if name and row.name == _session_cell(node, name, workspace):
            changed = f"{datetime.fromtimestamp(row.changed_at // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
            found.append(
                {"session": name, "user_id": user_id, "status": row.status, "changed": changed, "run": row.name}
            )
    return found


def _check_task(task: str, pack: Pack) -> None:
    """A task that could never be shown to the model would only stall, and hold up the session's later ones."""
    if not task.strip():
        raise cell.Invalid("the task is empty; say what the agent should do")
    room = pack.budgets.prompt - pack.budgets.answer
    if pack.loop is None and (tokens := estimate_tokens(task)) > room:
        raise cell.Limit(
            f"the task takes about {tokens:,} tokens, and a prompt has room for {room:,}; "
            "put its long part in a file for the agent to read, or raise `budgets.prompt`"
        )


def _session_cell(node: cell.Node, name: str, workspace: Path) -> str:
    """The mark comes from the project too, so that two projects' sessions of one name are two sessions."""
    if not (name.strip() and name.isprintable() and "/" not in name and len(name.encode()) <= LONGEST_NAME_BYTES):
        raise cell.Invalid(f"a session's name is printable text without a slash, of up to {LONGEST_NAME_BYTES} bytes")
    mark = sha256(f"{label_of(node, project_of(workspace))}/{name}".encode()).hexdigest()[:20]
    return f"{SESSION_PREFIX}{name}-{mark}"


def _create(
    node: cell.Node,
    name: str,
    terms: dict[str, str],
    workspace: Path,
    options: Mapping[str, Any],
    agent: States | None,
    user_id: str | None,
) -> str:
    check_name("user_id", user_id)
    agent = agent or find_agent(node, workspace)
    if agent.agent_id is not None and not agent.has_deployed():
        raise cell.NotFound(
            "this project's pack is not deployed, and the store's is another project's; "
            "run `cell agent deploy agent.toml` in the project"
        )
    pack, mark = agent.pack(), mark_of(name)
    if "task" in terms:
        _check_task(terms["task"], pack)
    if "session" in terms and pack.loop is not None:
        raise cell.Invalid("a session needs the stock loop, and this pack has its own; give it one task at a time")
    scrubbed = pack.guard().scrub({**terms, "model": models.choose(pack.model, options)._asdict()})
    return node.create(
        HOST_ACT.sub(rf"host::\1_{mark}", pack.program()),
        initial={
            **scrubbed,
            "workspace": str(checked(workspace)),
            "pack": pack.noun(),
            "agent_id": agent.agent_id,
            "user_id": user_id,
        },
        allow=["emit", "sleep", *(f"{act}_{mark}" for act in ACTS)],
        ask=[f"ask_{mark}", f"stall_{mark}"],
        name=name,
        file="loop.rune",
    ).id
