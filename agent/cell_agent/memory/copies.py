"""A file with the rows of each owner who has too few to need an index.

In the ledger one person's rows lie far apart, and fetching them one by one would double the time of a search. A copy
is used only if the ledger lists its digest, so a file that is stale, damaged or missing costs time and nothing else.
"""

import json
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from cell_agent.memory import index_files
from cell_agent.memory.entities import ENTITIES
from cell_agent.memory.ledger import NOTHING, Ledger, Moment
from cell_agent.memory.listings import FEWEST_INDEXED, KINDS, MOST_UNINDEXED, listing_of, needs_index
from cell_agent.memory.owners import Owner, Stored


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(zlib.decompress(file.read_bytes())))
    except (FileNotFoundError, zlib.error):
        return {}


def _write(file: Path, content: dict[str, Any]) -> None:
    file.write_bytes(zlib.compress(json.dumps(content).encode(), 0))  # At level 0 zlib only adds its checksum.


def _file_of(cache: str, ledger: str, owner: Owner) -> Path:
    return index_files.owner_folder(cache, ledger, owner).with_suffix(".rows")


def copies_of(cache: str, ledger: str, owner: Owner) -> dict[str, Stored]:
    """Return an owner's rows by their digests."""
    return _read(_file_of(cache, ledger, owner))


def keep_level(ledger: Ledger, cache: str, now: Moment, copied: int) -> int:
    """Copy the rows that have changed, if many have been added since the serial number `copied`. Return the new one."""
    if (now.state["serial"].value or 0) - copied < MOST_UNINDEXED:
        return copied
    with index_files.writing(ledger, cache, now) as latest:
        mark_file, serial = index_files.ledger_folder(cache, now.cell) / "copied", int(latest.state["serial"].value)
        mark = _read(mark_file) or {"serial": 0, "position": NOTHING.position, "commit": NOTHING.commit}
        if serial - mark["serial"] < MOST_UNINDEXED:
            return int(mark["serial"])
        before = ledger.read_at(latest, mark["position"])
        if before.commit != mark["commit"]:  # The files were handed over by an erasure, so they are as at its end.
            before = ledger.read_at(latest, 0)
            if (before.state["serial"].value or 0) - mark["serial"] >= MOST_UNINDEXED:
                before = NOTHING
        _copy_changes(cache, before, latest)
        _write(mark_file, {"serial": serial, "position": latest.position, "commit": latest.commit})
        return serial


def _copy_changes(cache: str, before: Moment, now: Moment) -> None:
    changed: dict[Owner, dict[str, Stored]] = defaultdict(dict)
    indexed = {Owner()}  # Every search reads the shared rows, so each process keeps those.
    for table in (ENTITIES[kind].table for kind in KINDS):
        rows = now.state[table]
        for row in filter(None, (rows[id].value for id in rows.changed_since(before.state[table]))):
            if (owner := Owner.of(row)) not in indexed:
                changed[owner][row["id"]] = row
                if len(changed[owner]) >= FEWEST_INDEXED:
                    indexed.add(owner)
                    del changed[owner]
    for owner in sorted(changed, key=lambda owner: (owner.agent_id or "", owner.user_id or "")):
        if not needs_index(listing := listing_of(now, owner)):
            known = copies_of(cache, now.cell, owner)
            digests = (pair for digests in listing.values() for pair in (digests.value or {}).items())
            copies = {digest: row for id, digest in digests if (row := changed[owner].get(id) or known.get(digest))}
            _write(_file_of(cache, now.cell, owner), copies)
