"""`purge`: removing a retired cell's content from the store's files."""

from cell.core.core import Core
from cell.core.registry import Call
from cell.core.request import Reply
from cell.log import log
from cell_engine import keys, messages
from cell_engine.lookup import find_cell
from cell_engine.port import Change, Stale, rows
from cell_engine.state import REQUEST
from cell_engine.turn import Turn, load
from cell_model import Chunks, pack, unpack
from cell_model.errors import Corrupt, Lifecycle, Storage


def purge(call: Call, drop_messages: bool) -> Reply:
    core, request = call.core, call.request
    address = find_cell(core.store, request.tenant, request.cell or "", purged_too=True)
    while (cell := load(address, core.store)).stored is not None:
        try:
            core.store.commit(_removal(Turn(cell, core.store, core.clock()), drop_messages))
        except Stale:
            continue
    core.evict(address)
    scrub(core)
    return {"cell": cell.hex, "purged": True}


def _removal(turn: Turn, drop_messages: bool) -> Change:
    cell, reader = turn.cell, turn.reader
    if cell.lifecycle != "retired":
        raise Lifecycle(f"only a retired cell can be purged, and that cannot be undone. First `cell retire {cell.hex}`")
    head = keys.HEADS + cell.address
    expect: dict[bytes, bytes | None] = {head: cell.stored}
    writes: dict[bytes, bytes | None] = {head: None, keys.FLAGGED + cell.address: None, keys.PURGED + cell.address: b""}
    content = [cell.prefix, head]
    for message in messages.outbox(turn):
        awaited = message.kind != REQUEST and messages.target_of(reader, cell, message.target) not in (
            None,
            cell.address,
        )
        if awaited and not drop_messages:
            way = "`cell resume` and then `cell work` deliver" if cell.held else "`cell work` delivers"
            when = f" in {(message.due - turn.now) // 1000:,} seconds" if message.due > turn.now else ""
            raise Lifecycle(
                f"cell {cell.hex} has a message to {message.target} that is not delivered yet. "
                f"{way} it{when}, or `--drop-messages` gives it up"
            )
        writes[keys.timer(message.due, cell.address, keys.number(message.number))] = None
    if cell.name is not None:
        writes[keys.name(cell.space, cell.name)] = None
    for key, _ in rows(reader, cell.prefix + keys.OWN_CODE):
        place = cell.space + key[-keys.ID_BYTES :]
        expect[keys.LAST_CODE_USER + place] = reader.get(keys.LAST_CODE_USER + place)
        writes[keys.CODE_USERS + place + cell.id] = None
        if all(user.endswith(cell.id) for user, _ in rows(reader, keys.CODE_USERS + place)):
            writes[keys.CODE + place] = writes[keys.LAST_CODE_USER + place] = None
            content.append(keys.CODE + place)
        else:
            writes[keys.LAST_CODE_USER + place] = cell.id  # two purges must not each leave it to the other
    writes[keys.UNSCRUBBED + cell.address] = pack(content)
    return Change(expect, writes, [cell.prefix])


def scrub(core: Core) -> None:
    """Finish every purge whose content may still be in the store's files.

    They are scrubbed together, since the cost lies in rewriting files that many of them share.
    """
    unscrubbed = dict(rows(core.store, keys.UNSCRUBBED))
    if not unscrubbed:
        return
    try:
        core.store.scrub([prefix for content in unscrubbed.values() for prefix in unpack(content, Chunks())])
    except Storage as error:
        raise Storage(
            f"the purge is not finished, so its content may still be on disk: {error}. Remove the cause and purge "
            "again; it is also tried again whenever the store is opened"
        ) from None
    core.write(dict.fromkeys(unscrubbed))


def resume_scrub(core: Core) -> None:
    """On opening a store, finish the purges that were cut short. The store is usable even if that fails again."""
    try:
        scrub(core)
    except (Storage, Corrupt) as error:
        log().warning("%s", error)
