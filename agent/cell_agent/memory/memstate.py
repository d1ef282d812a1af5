"""The notes and the hot summary as one value, which can be named and put back.

History keeps every state, so a snapshot is only a commit's index. A state may be larger than one event, so a restore
first builds a copy of the notes aside, from their differences, and then swaps it in with one commit.
"""

import os
import time
from collections.abc import Mapping
from typing import Any

import cell
from cell import Part, Row
from cell_agent.memory.entities import format_time
from cell_agent.memory.ledger import NOTHING, Ledger, Moment, batches


def _particle(moment: Moment) -> str:
    return Part({"hot": moment.state["hot"].value or [], "notes": _notes(moment).particle}).particle


def _notes(moment: Moment) -> Part:
    return moment.state["notes"] or Part({})


def reference(moment: Moment) -> Row:
    milliseconds = time.time_ns() // 1_000_000
    return Row(
        particle=_particle(moment), at=format_time(milliseconds), notes=len(_notes(moment)), index=moment.position
    )


def _resolve(ledger: Ledger, saved: Mapping[str, Any]) -> Moment:
    if not (isinstance(saved, Mapping) and type(saved.get("index")) is int and "particle" in saved):
        raise cell.Invalid("give what `snapshot` gave, or None for an empty memory")
    moment = ledger.read(saved["index"]) if saved["index"] >= 0 else NOTHING
    if _particle(moment) != saved["particle"]:
        raise cell.NotFound(f"this memory never had the state {saved['particle']}")
    return moment


def restore(ledger: Ledger, saved: Mapping[str, Any] | None) -> Row:
    """Gives the receipt of the swap."""
    target = NOTHING if saved is None else _resolve(ledger, saved)
    wanted, token = _notes(target), os.urandom(16).hex()
    _, begun = ledger.write("stage", token=token, empty=not wanted)
    staged = ledger.read(begun["index"]).state["staged"]["notes"]
    for rows in batches([id, wanted[id].value] for id in wanted.changed_since(staged)):
        ledger.write("amend", token=token, rows=rows)
    return ledger.write("swap", token=token, hot=target.state["hot"].value or [])[1]
