"""Saving, deploying and restoring.

Each agent has a cell, its ledger, which names its deployed pack and its saved states. It holds only references: to a
starter or a pack's own cell, and to a snapshot of the memory. A deploy is one commit there. A restore is a backup there
and then one commit of the memory, so a kill leaves the old or the new, and at worst a spare backup.

Any key of the tenant can send the ledger events, and a pack says what runs on the owner's machine. So a pack's cell
is born with the grant `SEAL`, which only the owner can give, and no other cell is read as a pack.
"""

import hashlib
import re
import time
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import cell
from cell_agent.memory import Memory
from cell_agent.memory.owners import check_name
from cell_agent.own import STATES, birth_of_run, own_cell
from cell_agent.packs import STARTERS, Pack, starter

SOURCE = Path(__file__).with_name("ledger.rune")
EMPTY = {"pack": {"name": STARTERS[0], "cell": None}, "saved": {}, "backups": 0, "quota": 50, "retention_days": 30}
SEAL = "agent_pack"
NAME = re.compile(r"(?!backup-\d+$|.*\.toml$)\w[\w .-]{0,63}")
WAIT_SECONDS = 60


def _is_name(name: str) -> bool:
    """Many scripts spell a word with combining marks and joiners, which a regular expression does not call letters."""
    letters = (
        "a" if unicodedata.category(char).startswith("M") or char in "\u200c\u200d" else char for char in name[1:]
    )
    return bool(NAME.fullmatch(name[:1] + "".join(letters))) and name not in STARTERS


class States:
    """The states of one agent, or of the tenant's unnamed one. Each write gives the `cell` and `head` of its commit."""

    def __new__(cls, node: Any, agent_id: str | None = None) -> Self:
        """On a node of `cell.open_async` it gives the same methods, each to be awaited."""
        if isinstance(node, cell.Node) or not isinstance(node, cell.AsyncNode):  # The first test spares an import.
            return super().__new__(cls)
        from cell_agent.memory.aio import OnThreads

        return OnThreads(node, lambda blocking: cls(blocking, agent_id))  # type: ignore[return-value]

    def __init__(self, node: cell.Node, agent_id: str | None = None) -> None:
        self._node, self.agent_id = node, check_name("agent_id", agent_id)
        self._name = STATES if agent_id is None else f"{STATES} {hashlib.sha256(agent_id.encode()).hexdigest()[:32]}"

    def pack(self) -> Pack:
        return self._pack(self._read()["pack"])

    def has_deployed(self) -> bool:
        """Return whether the agent has been set up, by a deploy or a restore. Each of those makes a backup."""
        return bool(self._read()["backups"])

    def overview(self) -> dict[str, Any]:
        ledger = self._read()
        saved = sorted(ledger["saved"].values(), key=lambda state: (state["at"], state["number"]), reverse=True)
        return {
            "states": [*map(_shown, saved)],
            "deployed": ledger["pack"]["name"],
            "notes": Memory(self._node).count_notes(agent_id=self.agent_id),
            "starters": [{"name": name, "description": starter(name).description} for name in STARTERS],
            "quota": ledger["quota"],
            "retention_days": ledger["retention_days"],
        }

    def save(self, name: str, *, code: bool = True, memory: bool = True) -> dict[str, Any]:
        if not _is_name(name):
            raise cell.Invalid(
                "a state's name is up to 64 letters, digits, spaces, `.`, `_` and `-`. "
                f"It is not {', '.join(STARTERS)} or backup-N, and does not end in .toml"
            )
        if not (code or memory):
            raise cell.Invalid("a state holds code, memory or both")
        snapshot = Memory(self._node).snapshot(agent_id=self.agent_id) if memory else None
        view = self._write("save", name=name, code=code, memory=snapshot)
        return _written(view, **_shown(view.reply))

    def forget(self, name: str) -> dict[str, Any]:
        self._saved(name)
        return _written(self._write("forget", name=name), forgotten=name)

    def keep(self, quota: int | None = None, retention_days: int | None = None) -> dict[str, Any]:
        """Set how many states there may be, and how long automatic backups last."""
        ledger, given = self._read(), {"quota": quota, "retention_days": retention_days}
        terms = {name: ledger[name] if value is None else value for name, value in given.items()}
        if not all(1 <= value <= 100_000 for value in terms.values()):
            raise cell.Invalid("the quota and the days of retention are from 1 to 100,000")
        return _written(self._write("keep", **terms), **terms)

    def has(self, name: str) -> bool:
        """Whether `deploy` knows the name."""
        return name in STARTERS or name in self._read()["saved"]

    def deploy(self, given: Pack | str, wait: float = WAIT_SECONDS) -> dict[str, Any]:
        """Swap in a pack, a starter, or a saved state's code. Memory stays."""
        reference: dict[str, Any]
        if isinstance(given, Pack):
            made = self._node.create("~mem", initial=given.noun(), allow=[SEAL], nonce=SEAL, file="pack.rune")
            reference = {"name": given.name, "cell": made.id}
        elif given in STARTERS:
            reference = {"name": given, "cell": None}
        elif not (reference := self._saved(given)["pack"]):
            raise cell.Invalid(f"the state {given} holds only memory; `cell agent restore` puts that back")
        self._let_runs_finish(wait)
        view = self._write("deploy", pack=reference)
        plugins = self._pack(reference).tools.get("plugins", [])
        return _written(view, deployed=reference["name"], plugins=plugins, backup=view.reply["name"])

    def restore(self, name: str | None, wait: float = WAIT_SECONDS) -> dict[str, Any]:
        """Swap in a saved state's memory, or with None an empty one. Code stays."""
        wanted = None
        if name is not None and not (wanted := self._saved(name)["memory"]):
            raise cell.Invalid(f"the state {name} holds only code; `cell agent deploy` puts that back")
        self._let_runs_finish(wait)
        memory = Memory(self._node)
        before = memory.snapshot(agent_id=self.agent_id)
        backup = self._write("back up", memory=before)
        swap = memory.restore(wanted, agent_id=self.agent_id)
        if swap.previous.particle != before.particle:  # A note came in between.
            backup = self._write("back up", memory=swap.previous)
        done = {"restored": name, "notes": memory.count_notes(agent_id=self.agent_id), "backup": backup.reply["name"]}
        return {**done, "cell": swap.receipt.cell, "head": {part: swap.receipt[part] for part in ("index", "commit")}}

    def _let_runs_finish(self, seconds: float) -> None:
        """A run that waits for a person, or whose process is gone, holds nothing up: it keeps its own pack."""
        deadline = time.monotonic() + seconds
        while busy := [row.name for row in self._node.pending() if _is_at_work(row) and self._is_own_run(row)]:
            if time.monotonic() >= deadline:
                raise cell.Busy(f"{busy[0]} is still at work, so nothing was changed; try again, or wait longer")
            time.sleep(0.1)

    def _is_own_run(self, operation: Mapping[str, Any]) -> bool:
        birth = birth_of_run(self._node, operation["cell"], operation["name"])
        return birth is not None and birth.part()["agent_id"].value == self.agent_id

    def _pack(self, reference: dict[str, Any]) -> Pack:
        if reference["cell"] is None and reference["name"] in STARTERS:
            return starter(reference["name"])
        birth = self._node.cell(reference["cell"]).inspect(0) if reference["cell"] else None
        if birth is None or SEAL not in birth.grants:
            raise cell.Denied("the deployed pack was not made by the store's owner; `cell agent deploy` another")
        return Pack.of(birth.state)

    def _saved(self, name: str) -> Any:
        if not (state := self._read()["saved"].get(name)):
            raise cell.NotFound(f"no state is saved as {name!r}; `cell agent states` lists them")
        return state

    def _read(self) -> Any:
        try:
            return own_cell(self._node, self._name, "states.rune").inspect().state
        except cell.NotFound:
            return EMPTY

    def _write(self, op: str, **change: Any) -> cell.View:
        try:
            ledger = own_cell(self._node, self._name, "states.rune")
        except cell.NotFound:
            ledger = self._node.create(SOURCE.read_text("utf-8"), initial=EMPTY, name=self._name, file="states.rune")
        view = ledger.submit({"op": op, **change}, origin="admin:states")
        if refusal := (view.reply or {}).get("refusal"):
            raise cell.Error.from_json(refusal)
        return view


def _is_at_work(operation: Mapping[str, Any]) -> bool:
    """A retry with an unsettled attempt may be that of a process that is gone."""
    status = operation["status"]
    return status in ("running", "sleeping") or (status == "retrying" and not operation["attempt"])


def _written(view: cell.View, **answer: Any) -> dict[str, Any]:
    return {**answer, "cell": view.cell, "head": view.head}


def _shown(state: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": state["name"],
        "particle": state["particle"],
        "at": f"{datetime.fromtimestamp(state['at'] // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "pack": state["pack"] and state["pack"]["name"],
        "notes": state["memory"] and state["memory"]["notes"],
        "automatic": state["automatic"],
    }
