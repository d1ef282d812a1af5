"""Rune, the language of cells. specs/rune.md defines it, and specs/machine.md what is stored.

`cell_rune.compiler` turns source into a Program, and is slow to import. Running a Program needs only this package.
"""

from cell_rune.checkpoint import has_undo_blocks, is_undoing
from cell_rune.library.children import CHILD, SPAWN
from cell_rune.library.waits import RECEIVE
from cell_rune.machine import Machine
from cell_rune.outside import NOTHING_OBSERVED, Observed, Outside
from cell_rune.program import Program
from cell_rune.source import ImportedFile, excerpt, imported_files, locate
from cell_rune.stops import Answer, Done, Fault, OutOfFuel, Send, Stop, Subject, Suspended

__all__ = [
    "CHILD",
    "NOTHING_OBSERVED",
    "RECEIVE",
    "SPAWN",
    "Answer",
    "Done",
    "Fault",
    "ImportedFile",
    "Machine",
    "Observed",
    "OutOfFuel",
    "Outside",
    "Program",
    "Send",
    "Stop",
    "Subject",
    "Suspended",
    "excerpt",
    "has_undo_blocks",
    "imported_files",
    "is_undoing",
    "locate",
]
