"""Reading the past: commits, single records, and a cell as it stood at any commit."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from cell_engine import checks, keys, lookup
from cell_engine.head import Span
from cell_engine.history.fold import record
from cell_engine.history.matching import Script
from cell_engine.operations import OperationState
from cell_engine.port import SCAN_PAGE, rows
from cell_engine.programs import versions
from cell_engine.state import Cell
from cell_engine.turn import MILESTONE_COMMITS, Turn
from cell_model import Difference, Noun, TreeList, TreeMap, TreeText, diff, digest, limits, measure, particle, unpack
from cell_model import records as r
from cell_model.errors import Corrupt, Limit, NotFound

TREE_TYPES = frozenset({TreeList, TreeMap, TreeText})
SHOWN_BYTES = 64 * 1024  # A page of history names a larger value by its particle, and `show` gives it whole.
NOUN_FIELDS = frozenset({"state", "value", "arguments", "reply"})
# A page of history leaves these fields out, since only the runtime has a use for them.
INNER_FIELDS = frozenset(
    {
        "frames",
        "salt",
        "request",
        "after",
        "former",
        "oldest",
        "migration_steps",
        "guards",
        "patterns",
        "script",
        "keeps_batch",
    }
)


def at(turn: Turn, index: int) -> Turn:
    """A scratch turn on the cell as commit `index` left it, folded on from the nearest milestone before that."""
    cell = turn.cell
    if checks.count(index, "an index") > cell.index:
        raise NotFound(f"cell {cell.hex} has no commit {index}: its history runs from 0 to {cell.index}")
    past = Turn(Cell(cell.address, turn.reader), turn.reader, 0)
    past.cell.chunks, past.writes = cell.chunks, dict(turn.writes)
    for milestone in range(index // MILESTONE_COMMITS, -1, -1):
        row = turn.get(cell.prefix + keys.MILESTONES + keys.number(milestone))
        if row is not None:
            head, batch = unpack(row, cell.chunks)
            past.cell.restore(head)
            if past.cell.index <= index:
                for operation in batch:
                    past.cell.keep(OperationState.from_row(operation))
                break
    else:
        past.cell = Cell(cell.address, turn.reader)
        past.cell.chunks = cell.chunks
    for number in range(past.cell.index + 1, index + 1):
        data = turn.need(keys.commit(cell.address, number), f"commit {number}")
        refold(past, r.decode_commit(data, cell.chunks), data)
    return past


def refold(turn: Turn, commit: r.Commit, data: bytes) -> None:
    """Apply a stored commit, which must be the next in the chain."""
    follow(turn, commit)
    for fact in commit.records:
        record(turn, fact)
    turn.seal(data)


def follow(turn: Turn, commit: r.Commit) -> None:
    """Check that a commit is the next in the chain, and set the turn's clock to its time."""
    cell = turn.cell
    if commit.number != cell.index + 1 or commit.parent != (cell.commit or None) or not commit.records:
        raise Corrupt(f"commit {cell.index + 1} of cell {cell.hex} does not follow the one before it")
    turn.now = commit.at


def emitted(turn: Turn, span: Span | None) -> list[Noun]:
    if span is None:
        return []
    commits = (turn.commit_at(index) for index in range(span.first, span.last + 1))
    found = [fact.value for commit in commits for fact in commit.records if type(fact) is r.Emit]
    redrive = None if span.redrive is None else turn.commit_at(span.redrive).records[0]
    return Script.from_noun(redrive.script).emitted + found if type(redrive) is r.Redrive else found


def changes(turn: Turn, start: int, end: int) -> dict[str, Any]:
    found = diff(at(turn, start).cell.state, at(turn, end).cell.state)
    return {"cell": turn.cell.hex, "from": start, "to": end, "changes": [describe_change(change) for change in found]}


def describe_change(difference: Difference) -> dict[str, Any]:
    fields = difference._asdict() | {"path": list(difference.path)}
    if difference.change == "added":
        del fields["before"]
    elif difference.change == "removed":
        del fields["after"]
    return fields


def page(turn: Turn, after: int | None, limit: int, states: bool) -> dict[str, Any]:
    cell = turn.cell
    if checks.count(limit, "a page's length", 1) > limits.HISTORY_PAGE:
        raise Limit(f"a history page holds at most {limits.HISTORY_PAGE:,} commits; follow `next` for more")
    first = 0 if after is None else checks.count(after, "`after`", -1) + 1
    end = min(first + limit, cell.index + 1)
    commits = [describe_commit(cell, data, states) for data in _stored(turn, first, end)]
    return {"cell": cell.hex, "history": commits, "next": end - 1 if end <= cell.index else None}


def _stored(turn: Turn, first: int, end: int) -> list[bytes]:
    found = [data for _, data in rows(turn.reader, turn.cell.prefix + keys.COMMITS, *map(keys.number, (first, end)))]
    if len(found) < end - first:
        raise Corrupt(f"a commit of cell {turn.cell.hex} between {first} and {end - 1} is missing")
    return found


def describe_commit(cell: Cell, data: bytes, states: bool = True) -> dict[str, Any]:
    commit = r.decode_commit(data, cell.chunks)
    described = [describe(cell, fact, _shown_fields(r.TAGS[type(fact)], states)) for fact in commit.records]
    for fields in described:
        if not TREE_TYPES.isdisjoint(map(type, fields.values())):  # Only a tree can be large.
            name_large_values(fields)
    parent = commit.parent and commit.parent.hex()
    return {
        "index": commit.number,
        "commit": digest(data).hex(),
        "parent": parent,
        "at": commit.at,
        "records": described,
    }


def name_large_values(fields: dict[str, Any]) -> None:
    """Replace each large noun among the fields by its size and its particle."""
    for name in NOUN_FIELDS.intersection(fields):
        if (size := measure(fields[name])[0]) > SHOWN_BYTES:
            fields[f"large_{name}"] = {"bytes": size, "particle": particle(fields.pop(name)).hex()}


@cache
def _shown_fields(tag: str, states: bool) -> list[tuple[int, str]]:
    left_out = INNER_FIELDS if states else {*INNER_FIELDS, "state"}
    return [(position, name) for position, name in enumerate(r.KINDS[tag]._fields) if name not in left_out]


def describe(cell: Cell, fact: r.Record, shown: list[tuple[int, str]] | None = None) -> dict[str, Any]:
    """`shown` has the positions and names of the fields to give, if not all."""
    kind = "failure" if type(fact) is r.Bounce else r.TAGS[type(fact)]
    fields: dict[str, Any] = {"kind": kind, "id": identify(cell, fact).hex()}
    for position, name in enumerate(fact._fields) if shown is None else shown:
        value: Any = fact[position]
        fields[name] = value.hex() if type(value) is bytes else value
    if type(fact) is r.Round:  # Its own field `id` must not hide the id of the record.
        fields |= {"id": identify(cell, fact).hex(), "round": fact.id}
        fields |= {"answers": [id.hex() for id in fact.answers], "withdrawn": [id.hex() for id in fact.withdrawn]}
    return fields


def identify(cell: Cell, fact: r.Record) -> r.Particle:
    return cell.id if type(fact) is r.Birth else r.record_id(cell.id, fact)


def show(turn: Turn, reference: str) -> dict[str, Any]:
    """A commit, a record or a piece of code, with the particles that it links to."""
    cell = turn.cell
    reference = checks.id_prefix(checks.text(reference, "a particle"), "a particle")
    code = [key[-keys.ID_BYTES :] for key, _ in rows(turn.reader, cell.prefix + keys.OWN_CODE)]
    code += versions.code_of(turn.reader, cell.space, cell.program) if cell.program else []
    for found in lookup.matching(code, reference):
        return {"cell": cell.hex, "id": found.hex(), "links": {}, **_describe_code(turn.code(found))}
    for data in _newest_first(turn):
        commit = r.decode_commit(data, cell.chunks)
        place = {"cell": cell.hex, "index": commit.number, "commit": digest(data).hex(), "at": commit.at}
        if digest(data).hex().startswith(reference):
            shown = describe_commit(cell, data)
            links = {"parent": shown["parent"], "records": [fields["id"] for fields in shown["records"]]}
            return {**place, "kind": "commit", "id": shown["commit"], **shown, "links": links}
        for fact in commit.records:
            if identify(cell, fact).hex().startswith(reference):
                linked = {name: value for name, value in fact._asdict().items() if not name.startswith("former")}
                links = {name: value.hex() for name, value in linked.items() if type(value) is bytes and value}
                return {**place, **describe(cell, fact), "links": {"commit": place["commit"], **links}}
    raise NotFound(f"cell {cell.hex} has no commit, record or code {reference}. `cell history` shows their ids")


def _describe_code(data: bytes) -> dict[str, Any]:
    try:
        return {"kind": "source", "source": data.decode()}
    except UnicodeDecodeError:  # A lowered program starts with a msgpack array, which is never UTF-8.
        return {"kind": "program", "bytes": len(data)}


def _newest_first(turn: Turn) -> Iterator[bytes]:
    yield from _stored(turn, 0, 1)  # The birth is asked for often, so it does not wait for its turn at the end.
    yield from backwards(turn, 1, turn.cell.index + 1)


def backwards(turn: Turn, first: int, before: int) -> Iterator[bytes]:
    """The stored commits from `first` up to but not including `before`, newest first."""
    for end in range(before, first, -SCAN_PAGE):
        yield from reversed(_stored(turn, max(first, end - SCAN_PAGE), end))
