"""Source text as people save it, as it is stored with the files that it imports, and as they read it in a message.

A program is stored as one text: its own file, and then each imported one under a line that names it. Compiled code and
records count lines through that whole text, and `locate` turns such a line back into a file and a line of that.
"""

import posixpath
from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

SHOWN_COLUMNS = 100
# No normalised text has a carriage return, so nothing that anyone writes can pass for the start of a file.
FILE_MARK = "\n\r// file: "


class ImportedFile(NamedTuple):
    name: str  # Its path from the folder of the program's own file.
    lines_before: int


def normalise(source: str) -> str:
    """The source without a byte order mark, and with one kind of line ending."""
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def imported_files(stored: str) -> list[ImportedFile]:
    own, *others = stored.split(FILE_MARK)
    files, lines = [], own.count("\n") + 1
    for text in others:
        files.append(ImportedFile(text.partition("\n")[0], lines + 1))
        lines += text.count("\n") + 1
    return files


def beside(file: str, path: str) -> str:
    """Where a path leads from the folder of a file."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path))


def locate(files: Sequence[ImportedFile], file: str, line: int) -> tuple[str, int]:
    """The file that holds a line of a stored text, and the line's number there. `file` is the program's own."""
    if not (position := bisect_right(files, line - 1, key=attrgetter("lines_before"))):
        return file, line
    imported = files[position - 1]
    return beside(file, imported.name), line - imported.lines_before


def excerpt(stored: str, file: str, line: int, column: int) -> str:
    """A position, its line of source, and a caret under it. Lines and columns count from 1."""
    name, number = locate(imported_files(stored), file, line)
    place = f"{name}:{number}:{column}"
    lines = stored.split("\n", line)
    if not 1 <= line <= len(lines):
        return place
    text = lines[line - 1]
    start = max(0, column - SHOWN_COLUMNS // 2) if len(text) > SHOWN_COLUMNS else 0
    stop = start + SHOWN_COLUMNS
    before, after = "…" * (start > 0), "…" * (stop < len(text))
    shown = "".join(letter if letter.isprintable() else " " for letter in text[start:stop])
    return f"{place}\n  {before}{shown}{after}\n  {' ' * (len(before) + column - 1 - start)}^"
