"""From what a person types (an id, a prefix, a name) to the one thing that it means."""

from collections.abc import Iterable
from functools import lru_cache

from cell_engine import checks, keys
from cell_engine.checks import SHORTEST_PREFIX
from cell_engine.history.fold_attempts import archived_attempts, attempt_of
from cell_engine.operations import AttemptState, OperationState
from cell_engine.port import Reader, past
from cell_engine.programs.versions import latest, program_named_in
from cell_engine.turn import Turn
from cell_model.errors import Invalid, NotFound
from cell_model.records import Particle, program_cell_id


class Unborn(NotFound):
    """The name is that of an actor which has had no event."""


def address_for(tenant: str, name: str) -> bytes:
    """Where the cell named PROGRAM/KEY is, or would be."""
    return keys.space(tenant) + program_cell_id(tenant, name)


def find_recipient(reader: Reader, tenant: str, reference: str) -> bytes:
    """The address of a cell, or of the actor that an event for this name would make."""
    try:
        return find_cell(reader, tenant, reference)
    except Unborn:
        return address_for(tenant, reference)


def find_cell(reader: Reader, tenant: str, reference: str, purged_too: bool = False) -> bytes:
    """The address of a cell. An exact name wins over a prefix of an id."""
    space = keys.space(tenant)
    found = reader.get(keys.name(space, checks.text(reference, "a cell", checks.LABEL_BYTES)))
    if found is None and reference and checks.is_hex(reference):
        found = _one(_ids_under(reader, keys.HEADS + space, reference), reference, "cell")
        if found is None:
            found = _one(_ids_under(reader, keys.PURGED + space, reference), reference, "cell")
            if found and not purged_too:
                raise missing(reader, space + found)
    elif found is None and (version := program_named_in(reader, space, reference)):
        found = program_cell_id(tenant, reference)
        if reader.get(keys.PURGED + space + found) is None:
            if version.is_workflow:
                raise NotFound(f"the workflow {reference} has not been started; `cell start` does that")
            raise Unborn(f"the actor {reference} has had no event yet; its first one makes it")
        if not purged_too:
            raise NotFound(f"cell {reference} was purged")
    if found is None and latest(reader, space, reference):
        raise NotFound(
            f"{reference} is a program, and its cells are named {reference}/KEY. "
            f"`cell list --program {reference}` shows them"
        )
    if found is None:
        raise NotFound(f"there is no cell {reference!r}{_length_hint(reference)}. `cell list` shows them all")
    return space + found


@lru_cache(maxsize=1024)
def address_of(tenant: str, reference: str) -> bytes | None:
    """Where a cell would be, if the reference is a whole id."""
    is_id = len(reference) == 2 * keys.ID_BYTES and checks.is_hex(reference)
    return keys.space(tenant) + bytes.fromhex(reference) if is_id else None


def missing(reader: Reader, address: bytes) -> NotFound:
    id = address[-keys.ID_BYTES :].hex()
    purged = reader.get(keys.PURGED + address) is not None
    return NotFound(f"cell {id} was purged" if purged else f"there is no cell {id!r}. `cell list` shows them all")


def find_operation(turn: Turn, reference: str) -> OperationState:
    found = None
    if checks.is_hex(checks.text(reference, "an operation", checks.LABEL_BYTES)):
        if len(reference) == 64:
            found = bytes.fromhex(reference)
        else:
            found = _one(_ids_under(turn.reader, turn.cell.prefix + keys.OPERATIONS, reference), reference, "operation")
    operation = found and turn.operation(found)
    if not operation:
        if matching((taken.id for each in turn.cell.open.values() for taken in each.attempts), reference):
            raise NotFound(f"{reference} is an attempt, not an operation; the operation comes first")
        raise NotFound(
            f"cell {turn.cell.hex} has no operation {reference!r}{_length_hint(reference)}. "
            "`cell inspect` shows the open ones"
        )
    return operation


def find_attempt(turn: Turn, operation: OperationState, reference: str) -> AttemptState:
    for attempt in operation.attempts:
        if attempt.id.hex() == reference:
            return attempt
    ids = matching((each.id for each in operation.attempts), checks.text(reference, "an attempt", checks.LABEL_BYTES))
    if operation.archived and checks.is_hex(reference):
        ids += _ids_under(turn.reader, archived_attempts(turn, operation), reference)
    id = _one(ids, reference, "attempt")
    if id and (found := attempt_of(turn, operation, id)):
        return found
    way = (
        "`cell inspect` shows the open one" if operation.attempts else "It has not been taken; `cell take` comes first"
    )
    raise NotFound(f"operation {operation.id.hex()} has no attempt {reference!r}{_length_hint(reference)}. {way}")


def matching(ids: Iterable[Particle], prefix: str) -> list[Particle]:
    prefix = prefix.lower()
    return [id for id in ids if id.hex().startswith(prefix)] if len(prefix) >= SHORTEST_PREFIX else []


def _ids_under(reader: Reader, table: bytes, prefix: str) -> list[Particle]:
    if len(prefix) == 64:
        return [bytes.fromhex(prefix)] if reader.get(table + bytes.fromhex(prefix)) is not None else []
    if not SHORTEST_PREFIX <= len(prefix) < 64:
        return []
    low, high = (table + bytes.fromhex(prefix.ljust(64, digit)) for digit in "0f")
    return [key[len(table) :] for key, _ in reader.scan(low, past(high), 2)]


def _one(ids: list[Particle], reference: str, what: str) -> Particle | None:
    if len(ids) > 1:
        raise Invalid(f"more than one {what} begins with {reference}; give more digits")
    return ids[0] if ids else None


def _length_hint(reference: str) -> str:
    short = checks.is_hex(reference) and len(reference) < SHORTEST_PREFIX
    return f" (a prefix needs {SHORTEST_PREFIX} digits or more)" if short else ""
