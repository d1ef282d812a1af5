"""The text of turns.

A turn must be gone once its scope closes. So its row in the ledger has only a key, and its text is put under that key
in a cell of the scope's own, before the row is added. Closing the scope purges that cell.
"""

from contextlib import suppress

import cell
from cell import Handle, Part
from cell_agent.memory.ledger import Ledger
from cell_agent.memory.owners import Stored
from cell_agent.own import MEMORY

SOURCE = """\
/// The text of one scope's turns. It is purged when the scope closes.
initial {};
if !starts_with(~origin, "admin:") { fail("only the memory may write here") }
let texts = ~mem;
rebind texts[event.key] = event.text;
texts
"""


def _cell_of(ledger: Ledger, scope: str) -> Handle:
    try:
        return ledger.node.cell(f"{MEMORY} {scope}")
    except cell.NotFound:
        return ledger.node.create(SOURCE, name=f"{MEMORY} {scope}", file="texts.rune")


def _status(ledger: Ledger, scope: str) -> str | None:
    status: str | None = ledger.reading(lambda now: now.state["scopes"][scope]["status"].value)
    return status


def _require_open(ledger: Ledger, scope: str) -> None:
    match _status(ledger, scope):
        case None:
            raise cell.NotFound(f"there is no scope {scope!r}")
        case "closed":
            raise cell.Lifecycle(f"the scope {scope!r} is closed; make a new one")


def keep(ledger: Ledger, scope: str, key: str, text: Stored, nonce: str | None) -> None:
    _require_open(ledger, scope)
    try:
        _cell_of(ledger, scope).submit({"key": key, "text": text}, nonce=nonce, origin="admin:memory text")
    except cell.Error:
        _require_open(ledger, scope)
        raise


def complete(ledger: Ledger, scope: str, turns: list[Stored]) -> list[Stored]:
    """The turns with their texts, or none if the scope has closed since the rows were read."""
    try:
        texts = ledger.node.cell(f"{MEMORY} {scope}").inspect().part() if turns else Part(None)
        return [turn | texts[turn["text"]].value for turn in turns]
    except cell.Error:
        if _status(ledger, scope) == "open":
            raise
        return []


def purge(handle: Handle) -> None:
    """Another process may be doing the same."""
    with suppress(cell.Lifecycle, cell.NotFound):
        handle.retire()
    with suppress(cell.NotFound):
        handle.purge()


def erase_closed(ledger: Ledger) -> None:
    """Purge the cells of closed scopes, including any that a killed process left."""
    for scope in ledger.reading(lambda now: [*now.state["erasing"]]):
        # The cell is made even if it had no turn, so that its id is spent and a late turn cannot make it.
        with suppress(cell.Conflict):
            purge(_cell_of(ledger, scope))
        ledger.write("erased", id=scope)
