"""Rebuilding a store of an earlier format, and saying so to a person who waits for that."""

import sys
import time

from cell_engine.history.rebuild import rebuild
from cell_engine.port import Store
from cell_model.records import FORMAT

FIRST_WORD_SECONDS, NEXT_WORD_SECONDS = 1.0, 10.0


def rebuild_aloud(store: Store, name: str) -> None:
    """Only a terminal is told, since a program that reads standard error expects nothing but a refusal there."""
    next_word = time.monotonic() + FIRST_WORD_SECONDS

    def tell(cells: int) -> None:
        nonlocal next_word
        if time.monotonic() >= next_word:
            next_word = time.monotonic() + NEXT_WORD_SECONDS
            if sys.stderr and sys.stderr.isatty():
                doing = f"upgrading the store {name!r} to format {FORMAT}, which is done once and is safe to interrupt"
                print(f"{doing}: {cells:,} cells so far", file=sys.stderr)

    rebuild(store, tell)
