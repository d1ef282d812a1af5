"""Looking rows up by their ids, by what they came from, and by their owners."""

import re
from collections.abc import Iterable, Iterator

import cell
from cell import Part
from cell_agent.memory.ledger import digest
from cell_agent.memory.owners import Stored

SOURCE_TABLES = ("notes", "artifacts", "turns", "scopes", "trajectories", "deleted")
TURN_ID = re.compile(r"turn_\w{20}(_\w{20})")  # It ends in its scope's id, as `mint` in ledger.rune makes it.


def rows_named(state: Part, ids: Iterable[str], *tables: str) -> list[Stored]:
    parts = [state[table] for table in tables]
    return [part[id].value for id in ids for part in parts if id in part]


def source_rows(state: Part, sources: Iterable[str]) -> list[Stored]:
    """Return the rows from which something new takes its owner. A source outside memory is left out.

    A forgotten source is refused, since what came from it would have no owner, and so be found by everyone.
    """
    found = []
    for id in map(lasting_id, sources):
        rows = rows_named(state, [id], *SOURCE_TABLES)
        if not rows and digest(id) in state["forgotten"]:
            raise cell.Invalid(f"the source {id!r} was forgotten, so nothing that came from it can be added")
        found += rows
    return found


def lasting_id(id: str) -> str:
    """A turn is gone once its scope closes, so as a source it stands for that scope."""
    turn = TURN_ID.fullmatch(id)
    return f"scope{turn[1]}" if turn else id


def origins_of(row: Stored) -> list[str]:
    """Return the ids of the rows whose erasure takes this one too."""
    sources, parents = row.get("sources", []), [row[name] for name in ("trajectory_id", "scope_id") if name in row]
    return [*sources, *map(lasting_id, sources), *row.get("echoes", ()), *parents]


def notes_derived_from(state: Part, ids: Iterable[str]) -> list[Stored]:
    return rows_named(state, (note for id in ids for note in state["derived"][id]), "notes")


def ids_of_person(state: Part, user_id: str, table: str) -> Iterator[str]:
    """Yield the ids of a person's rows in one table, with whichever agent."""
    owned = state["owned"]
    return (id for agent in owned for id in owned[agent][table][user_id])
