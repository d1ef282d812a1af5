"""Notes of the outcomes that Python code has been given before they are in the journal.

The process that holds a store runs a workflow's next round first, and then commits it with the step's outcome, which
saves a sync. If the code killed its process in that round, a step that had finished would be left in doubt. So the
outcome is noted in a file meanwhile. The file is never synced: the system keeps it when a process dies, and to a
power cut the round is only a part of the moment between a step's end and its record.
"""

import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgpack

from cell.stores.embedded.journal import frame, frame_at
from cell_model import Noun, pack

SLOT_BYTES = 2048  # An outcome that is small enough to stay inline fits, with its ids.
SLOTS = 256
NO_GENERATION = 0


class OutcomeNote(NamedTuple):
    tenant: str
    cell: str
    operation: str
    attempt: str
    value: Noun


def read_notes(path: str) -> list[OutcomeNote]:
    """The notes that a holder left when it died."""
    with open(path, "rb") as file:
        data = file.read()
    payloads = (frame_at(data, NO_GENERATION, offset) for offset in range(0, len(data), SLOT_BYTES))
    return [OutcomeNote(*msgpack.unpackb(payload)) for payload in payloads if payload]


class OutcomeNotes:
    """Each note has a slot of the file to itself.

    The file is mapped into memory, since a system call for each note made busy threads a fifth slower.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._mapped: mmap.mmap | None = None
        self._free: list[int] = []  # These are the offsets of the slots that are not in use.
        self._may_make_file = True

    @contextmanager
    def keeping(self, note: OutcomeNote) -> Iterator[bool]:
        """It gives False if there is no room for the note, as on a full disk."""
        with self._lock:
            if self._may_make_file:
                self._make_file()
            mapped, offset = self._mapped, self._free.pop() if self._free else None
        if mapped is None or offset is None:
            yield False
            return
        framed = frame(NO_GENERATION, offset, pack(note))
        slot = slice(offset, offset + len(framed))
        try:
            mapped[slot] = framed
            yield True
        finally:
            mapped[slot] = bytes(len(framed))  # A purge then has nothing to scrub here.
            self._free.append(offset)

    def _make_file(self) -> None:
        """A file that is there already has notes that are still to be recorded, so it is left alone."""
        self._may_make_file = False
        with suppress(OSError), open(os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b") as file:
            # The space is taken now, because a mapped write that finds the disk full would kill the process.
            file.write(bytes(SLOTS * SLOT_BYTES))
            file.flush()
            self._mapped = mmap.mmap(file.fileno(), 0)
            self._free = [*range(0, SLOTS * SLOT_BYTES, SLOT_BYTES)]

    def close(self) -> None:
        """Only the holder may call this. The mapping ends when its last user lets go of it."""
        with self._lock, suppress(OSError):
            mapped, self._mapped, self._may_make_file = self._mapped, None, False
            if mapped is not None:
                os.unlink(self.path)
