"""Giving the feed's entries their positions, in a store whose commits come one at a time."""

import os
from collections.abc import Callable

from cell_engine.keys import FEED, FEED_BLOCK_BYTES, FEED_BLOCKS, FEED_END, FEED_IDENTITY, ID_BYTES
from cell_engine.port import Change

Get = Callable[[bytes], bytes | None]

IDENTITY_BYTES = 16


def feed_end(get: Get) -> int:
    return int.from_bytes(get(FEED_END) or b"")


def with_feed_rows(change: Change, get: Get, recent: dict[bytes, bytes | None]) -> dict[bytes, bytes | None]:
    """The change's writes, and the rows of its entries. A note of a block that is in `recent` is not written again."""
    if not change.feed:
        return change.writes
    writes, end = change.writes.copy(), feed_end(get)
    if not end:
        writes[FEED_IDENTITY] = os.urandom(IDENTITY_BYTES)
    for address, value, is_permanent in change.feed:
        end += 1
        position = writes[FEED_END] = end.to_bytes(8)
        writes[FEED + address[:-ID_BYTES] + position] = value
        if not is_permanent and (block := FEED_BLOCKS + address + position[:FEED_BLOCK_BYTES]) not in recent:
            writes[block] = b""
    return writes
