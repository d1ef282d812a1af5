"""How cells and events come to exist: births, nonces and the inbox."""

from cell_engine import checks, keys
from cell_engine.code import Compiled, install
from cell_engine.history.fold import record
from cell_engine.inbox import event_at, nonce_row
from cell_engine.programs.versions import program_named_in
from cell_engine.rules.lifecycle import require_active, require_unretired
from cell_engine.turn import Turn, load
from cell_engine.values import freeze_given
from cell_model import Noun, freeze, limits, pack
from cell_model import records as r
from cell_model.errors import Conflict, Lifecycle, Limit


def create_cell(turn: Turn, birth: r.Birth, compiled: Compiled) -> bytes:
    """Make the cell unless it exists, and return its address.

    That is another cell's address if one with this name has been upgraded to these terms since its birth.
    """
    cell = turn.cell
    if cell.stored is not None:
        if cell.steps != birth.steps:
            raise Conflict(f"cell {cell.hex} exists with a limit of {cell.steps:,} steps; give the same `--steps`")
        return cell.address
    reserve_address(turn, cell.hex, "nonce")
    if birth.name is not None:
        name_key = keys.name(cell.space, birth.name)
        if (owner := turn.get(name_key)) is not None:
            return _existing_cell_named(turn, birth, cell.space + owner)
        if version := program_named_in(turn.reader, cell.space, birth.name):
            raise Conflict(f"the name {birth.name!r} is for a cell of the program {version.program!r}; choose another")
        turn.expect[name_key] = None
    install(turn, compiled)
    record(turn, birth._replace(state=freeze(birth.state, cell.chunks, limits.STATE_BYTES, "the initial state")))
    return cell.address


def reserve_address(turn: Turn, shown: str, source_of_id: str) -> None:
    """Make the commit conditional on a new cell's address being free, or refuse if it is not."""
    address = turn.cell.address
    if turn.get(keys.PURGED + address) is not None:
        raise Conflict(f"cell {shown} was purged, and its id stays spent; give another {source_of_id}")
    if turn.get(keys.IMPORTING + address) is not None:
        raise Conflict(f"cell {shown} is being imported; if that was interrupted, run `cell import` again")
    turn.expect |= {keys.PURGED + address: None, keys.IMPORTING + address: None}


def _existing_cell_named(turn: Turn, birth: r.Birth, address: bytes) -> bytes:
    """Return the address of the cell that has this name, if it was born with these terms or has them now.

    An application that creates its cells by name each time it starts must go on working after it upgrades them.
    """
    other = Turn(load(address, turn.reader), turn.reader, turn.now)
    cell, first = other.cell, other.commit_at(0).records[0]
    assert type(first) is r.Birth
    upgraded = cell.code.source == birth.source != first.source
    differences = (
        (cell.program is not None, f"the program {cell.program!r}"),
        (not upgraded and birth.source != first.source, "other code; `cell upgrade` gives it the new"),
        (birth.grants not in (first.grants, cell.grants), "other grants; `cell grant` and `cell revoke` change them"),
        (not upgraded and pack(birth.state) != pack(first.state), "another initial state; give the same"),
        (birth.nonce != first.nonce, "another nonce; give the same"),
    )
    for differs, what in differences:
        if differs:
            raise Conflict(
                f"the name {birth.name!r} belongs to cell {cell.hex}, which has {what}. Or choose another name"
            )
    return address


def make_event(turn: Turn, value: Noun, nonce: str, origin: str, context: str | None) -> r.Event:
    if context is not None:
        checks.text(context, "a context", checks.REASON_BYTES)
    frozen = freeze_given(value, turn.cell.chunks, limits.VALUE_BYTES, "the event")
    return r.Event(origin, checks.nonce(nonce), frozen, context, False)


def admit(turn: Turn, event: r.Event, from_cell: bool = False, queue_only: bool = False) -> tuple[int, bool]:
    """Put an event in the inbox, once. Return the commit that admitted it, and whether this was a repeat."""
    cell = turn.cell
    key = keys.nonce(cell.space, event.origin, event.nonce)
    if bound := nonce_row(turn, key):
        owner, admitted = bound.cell, bound.admitted
        earlier = event_at(turn, admitted) if owner == cell.id else None
        if earlier is None or pack(earlier._replace(former=None, hops=event.hops, chain=event.chain)) != pack(event):
            other = "with another payload or context"
            if owner != cell.id:
                other = f"of cell {owner.hex()}, and a tenant's cells share their nonces"
            raise Conflict(f"the nonce {event.nonce!r} is bound to an event {other}; a new event needs a new nonce")
        return admitted, True
    if not from_cell:
        (require_unretired if queue_only else require_active)(cell, "submit")
    elif cell.lifecycle == "retired":
        raise Lifecycle(f"cell {cell.hex} is retired")
    if cell.current and cell.queued >= limits.INBOX_EVENTS:
        raise Limit(
            f"the inbox of cell {cell.hex} holds {limits.INBOX_EVENTS:,} events, which is the limit. "
            "`cell inspect` shows what it is waiting for"
        )
    turn.seal()
    turn.expect[key] = None
    record(turn, event)
    if turn.trace:
        record(turn, r.Trace(r.record_id(cell.id, event), turn.trace))
    return cell.index + 1, False
