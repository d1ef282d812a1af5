"""Bringing over a store of the original cell. All that this project knows of that runtime is in this package.

The file: `redb` reads its tables, `graph` the records in them, and `story` what happened to each cell.
The language: `parser` reads a source, `meaning` resolves it, and `translation` writes it as rune.
The move: `replay` checks a translation against the story, and `carrying` writes the new history.
"""

from cell.legacy.migration import migrate

__all__ = ["migrate"]
