"""An agent's memory state as one value, which can be named and put back.

It is all that a search or a prompt can draw on, less the bootstrap tier: the notes, artifacts, hot summaries and open
turns that have the agent's `agent_id`. History keeps every state, so a snapshot is only a commit's index, which the
ledger lists so that an erasure can carry it over. A state may be larger than one event, so a restore builds a draft
of the tables aside, from the differences, and then swaps that in with one commit.
"""

import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import cell
from cell import Part, Row
from cell_agent.memory.entities import SCOPE, format_time
from cell_agent.memory.ledger import Ledger, Moment, batches, first_format_summary
from cell_agent.memory.owners import Stored

LASTING = ("notes", "artifacts", "summaries")
PROGRESS = ("tokens_used", "compacted_through", "compacted_tokens")  # A scope's row says these of its turns.


class Change(NamedTuple):
    table: str
    id: str
    row: Stored | None


class Tables:
    """The rows of one state, of either format."""

    def __init__(self, state: Part) -> None:
        self._state = state

    def __getitem__(self, table: str) -> Part:
        if table == "summaries" and (summary := first_format_summary(self._state)):
            return Part({summary["id"]: summary})
        return self._state[table]

    def changes_since(self, before: "Tables", table: str) -> Iterator[Change]:
        rows = self[table]
        return (Change(table, id, rows[id].value) for id in rows.changed_since(before[table]))


def tables_at(ledger: Ledger, now: Moment, place: Stored) -> Tables:
    """A snapshot that an erasure carried over is the draft of its commit."""
    state = ledger.read_at(now, place["index"]).state
    return Tables(state["draft"]["rows"] if place["draft"] else state)


def count_notes(now: Moment, agent_id: str | None) -> int:
    by_user = now.state["owned"][agent_id or ""]["notes"]
    return sum(len(by_user[user]) for user in by_user)


def _key(saved: Mapping[str, Any]) -> str:
    """A snapshot of the first format names no commit."""
    return f"{saved.get('commit', '')}{saved['particle']}"


def snapshot(ledger: Ledger, agent_id: str | None) -> Row:
    taken = Row()

    def plan(now: Moment) -> Stored:
        owned = now.state["owned"][agent_id or ""]
        taken.update(
            particle=Part({table: owned[table].particle for table in LASTING}).particle,
            at=format_time(time.time_ns() // 1_000_000),
            notes=count_notes(now, agent_id),
            index=now.position,
            commit=now.commit,
            agent_id=agent_id,
        )
        return {"op": "snapshot", "key": _key(taken), "place": {"index": now.position, "draft": False}}

    ledger.change(plan)
    return taken


def _resolve(ledger: Ledger, now: Moment, saved: Mapping[str, Any] | None) -> Tables:
    if saved is None:
        return Tables(Part(None))
    if place := now.state["snapshots"][_key(saved)].value:
        return tables_at(ledger, now, place)
    # The first format listed no snapshots. One of its own is known by the particle of its notes and its hot tier.
    state = ledger.read_at(now, saved["index"]).state
    content = Part({"hot": state["hot"].value or [], "notes": (state["notes"] or Part({})).particle})
    if content.particle != saved["particle"]:
        raise cell.NotFound(f"this memory does not have the state {saved['particle']}")
    return Tables(state)


def _differences(now: Tables, wanted: Tables, agent_id: str | None) -> Iterator[Change]:
    def of_agent(table: str) -> Iterator[Change]:
        for change in wanted.changes_since(now, table):
            if (change.row or now[table][change.id].value).get("agent_id") == agent_id:
                yield change

    def is_open(scope: str) -> bool:
        return bool(now["scopes"][scope]["status"].value == "open")

    for table in LASTING:
        for change in of_agent(table):
            yield change
            parent = change.row and change.row.get("trajectory_id")
            if parent and parent not in now["trajectories"]:
                yield Change("trajectories", parent, wanted["trajectories"][parent].value | {"status": "closed"})
    # The text of a turn lasts as long as its scope is open, whether or not the turn has a row.
    yield from (change for change in of_agent("turns") if not change.row or is_open(change.row["scope_id"]))
    for change in of_agent("scopes"):
        if is_open(change.id):
            progress = {name: (change.row or SCOPE.start)[name] for name in PROGRESS}
            yield change._replace(row=now["scopes"][change.id].value | progress)


def restore(ledger: Ledger, saved: Mapping[str, Any] | None, agent_id: str | None) -> Row:
    if saved is not None:
        if not (isinstance(saved, Mapping) and type(saved.get("index")) is int and "particle" in saved):
            raise cell.Invalid("give what `snapshot` gave, or None for an empty memory")
        if agent_id not in (None, saved.get("agent_id")):
            raise cell.Invalid(f"the snapshot is not of the agent {agent_id!r}")
        agent_id = saved.get("agent_id")
    ledger.reading(lambda now: _resolve(ledger, now, saved))  # An unknown state is refused before anything is written.

    def attempt(now: Moment) -> Row:
        token = os.urandom(16).hex()
        ledger.write("draft", token=token)
        previous, now = snapshot(ledger, agent_id), ledger.read()

        def in_draft(op: str, **change: Any) -> Row:
            def plan(latest: Moment) -> Stored:
                if latest.cell != now.cell:  # Rows from before an erasure must not reach the successor's history.
                    raise cell.Conflict("an erasure ran meanwhile, so nothing was restored; try again")
                return {"op": op, "token": token, **change}

            return ledger.change(plan).receipt

        for changes in batches(_differences(Tables(now.state), _resolve(ledger, now, saved), agent_id)):
            in_draft("amend", changes=[change._asdict() for change in changes])
        return Row(previous=previous, receipt=in_draft("swap"))

    return ledger.reading(attempt)
