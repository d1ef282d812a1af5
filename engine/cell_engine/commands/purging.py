"""`purge`: removing a retired cell's content from the store's files."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated

from cell_engine import feed, keys
from cell_engine.answers import SOMETIMES, Answer, Receipt
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand
from cell_engine.history.fold_faults import entries, index_keys
from cell_engine.lists.filing import members_of
from cell_engine.lookup import find_cell
from cell_engine.outbox import REQUEST, Message
from cell_engine.port import Change, Stale, Store, past, rows
from cell_engine.rules import messages
from cell_engine.turn import Turn, load
from cell_model import Chunks, pack, unpack
from cell_model.errors import Lifecycle, Storage


class Purged(Answer):
    """The cell's content is in none of the store's files any more."""

    cell: str
    purged: bool
    receipt: Receipt = SOMETIMES


class Purge(StoreCommand[Purged], name="purge"):
    """Remove a retired cell's content from the store's files. Its id and nonces stay spent."""

    role = "admin"
    route = "POST /cells/{cell}/purge"
    writes = True

    _: KW_ONLY
    drop_messages: Annotated[bool, "Even if that loses undelivered messages."] = False

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Purged:
        address = find_cell(holder.store, request.tenant, request.cell or "", purged_too=True)
        remove(holder, address, self.drop_messages)
        scrub(holder.store)
        return Purged(cell=address[-keys.ID_BYTES :].hex(), purged=True)


def remove(
    holder: Holder, address: bytes, drop_messages: bool, precondition: Callable[[Turn], None] | None = None
) -> None:
    """Delete a cell's rows. Its content stays in the store's files until the next `scrub`."""
    store = holder.store
    while (cell := load(address, store)).stored is not None:
        turn = Turn(cell, store, holder.clock())
        if precondition:
            precondition(turn)
        try:
            store.commit(removal(turn, drop_messages))
        except Stale:
            continue
    holder.forget(address)


def removal(turn: Turn, drop_messages: bool) -> Change:
    """The change that deletes a cell, and the code that it alone uses. It notes what is then to be scrubbed."""
    cell, reader = turn.cell, turn.reader
    if cell.lifecycle != "retired":
        raise Lifecycle(f"only a retired cell can be purged, and that cannot be undone. First `cell retire {cell.hex}`")
    head = keys.HEADS + cell.address
    expect: dict[bytes, bytes | None] = {head: cell.stored}
    writes: dict[bytes, bytes | None] = {head: None, keys.PURGED + cell.address: b""}
    writes.update(dict.fromkeys(members_of(cell)))
    content = [cell.prefix, head]
    for message in messages.outbox(turn):
        if not drop_messages:
            _require_unawaited(turn, message)
        writes[keys.timer(message.due, cell.address, keys.number(message.number))] = None
    for entry in entries(turn):
        writes.update(dict.fromkeys(index_keys(cell, entry)))
    if cell.name is not None:
        writes[keys.name(cell.space, cell.name)] = None
    for key, _ in rows(reader, cell.prefix + keys.OWN_CODE):
        place = cell.space + key[-keys.ID_BYTES :]
        expect[keys.LAST_CODE_USER + place] = reader.get(keys.LAST_CODE_USER + place)
        writes[keys.CODE_USERS + place + cell.id] = None
        is_deployed = any(rows(reader, keys.PROGRAM_CODE + place))
        users = reader.scan(keys.CODE_USERS + place, past(keys.CODE_USERS + place), 2)
        if not is_deployed and all(user.endswith(cell.id) for user, _ in users):
            writes[keys.CODE + place] = writes[keys.LAST_CODE_USER + place] = None
            content.append(keys.CODE + place)
        else:
            writes[keys.LAST_CODE_USER + place] = cell.id  # Two purges must not each leave it to the other.
    writes[keys.UNSCRUBBED + cell.address] = pack(content)
    return Change(expect, writes, [cell.prefix], feed=[feed.removal_entry(cell.address, cell.program)])


def _require_unawaited(turn: Turn, message: Message) -> None:
    cell = turn.cell
    target = messages.target_of(turn.reader, cell, message.target)
    if message.kind == REQUEST or (message.kind not in messages.STARTS and target in (None, cell.address)):
        return
    way = "`cell resume` and then `cell work` deliver" if cell.held else "`cell work` delivers"
    when = f" in {(message.due - turn.now) // 1000:,} seconds" if message.due > turn.now else ""
    raise Lifecycle(
        f"cell {cell.hex} has a message to {message.target} that is not delivered yet. "
        f"{way} it{when}, or `--drop-messages` gives it up"
    )


def scrub(store: Store) -> None:
    """Finish every purge whose content may still be in the store's files.

    They are scrubbed together, since the cost lies in rewriting files that many of them share.
    """
    unscrubbed = dict(rows(store, keys.UNSCRUBBED))
    if not unscrubbed:
        return
    feed.drop_entries(store, (key[len(keys.UNSCRUBBED) :] for key in unscrubbed))
    try:
        store.scrub([prefix for content in unscrubbed.values() for prefix in unpack(content, Chunks())])
    except Storage as error:
        raise Storage(
            f"the purge is not finished, so its content may still be on disk: {error}. Remove the cause and purge "
            "again; it is also tried again whenever the store is opened"
        ) from None
    store.commit(Change({}, dict.fromkeys(unscrubbed)))
