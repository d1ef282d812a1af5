"""Finding a cell's entries in the list of faults, and taking them off it."""

from collections.abc import Iterable

from cell_engine import checks
from cell_engine.history.fold import record
from cell_engine.history.fold_faults import Entry, entries
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model.errors import Invalid, NotFound


def listed_by_event(turn: Turn, prefix: str = "") -> dict[r.Particle, list[Entry]]:
    """The cell's entries, oldest first, or those of the events whose ids begin with these hex digits."""
    found: dict[r.Particle, list[Entry]] = {}
    whole_bytes = bytes.fromhex(prefix[: len(prefix) // 2 * 2])
    for entry in sorted(entries(turn, whole_bytes), key=lambda entry: entry.commit):
        if entry.event.hex().startswith(prefix):
            found.setdefault(entry.event, []).append(entry)
    return found


def find_listed(turn: Turn, reference: str, unlisted: r.Particle | None) -> tuple[r.Particle, list[Entry]]:
    """The event that a person means, and its entries. `unlisted` is one that they may mean though it has none."""
    prefix = checks.id_prefix(checks.text(reference, "an event", checks.LABEL_BYTES), "an event's id")
    found = listed_by_event(turn, prefix)
    if unlisted and unlisted.hex().startswith(prefix):
        found.setdefault(unlisted, [])
    if len(found) > 1:
        raise Invalid(f"more than one event begins with {reference}; give more digits")
    if not found:
        raise NotFound(f"cell {turn.cell.hex} has no fault for the event {reference}. `cell faults` shows them all")
    return found.popitem()


def dismiss(turn: Turn, reference: str | None) -> None:
    """Dismiss one event's faults, or all. That of the last event goes too, even if it was a plain refusal."""
    cell = turn.cell
    if reference is not None:
        unlist(turn, *find_listed(turn, reference, cell.last.event if cell.last else None))
    elif cell.faults or cell.fault is not None:
        record(turn, r.Dismissal(cell.commit))


def unlist(turn: Turn, event: r.Particle, listed: Iterable[Entry]) -> None:
    last, commits = turn.cell.last, sorted({entry.commit for entry in listed})
    if commits or (last and last.event == event and last.fault is not None and not last.dismissed):
        record(turn, r.Dismissal(turn.cell.commit, event, commits))
