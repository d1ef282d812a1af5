"""Bringing over a store of the original cell. All that this project knows of that runtime is in this package.

`redb` reads the file's tables, `graph` reads the records in them, and `story` works out what happened to each cell.
`parser` reads a source, `meaning` resolves its names, and `translation` writes it as today's rune.
`replay` checks a translation against the cell's story, and `carrying` writes the story as a new history.
"""

from cell.legacy.migration import migrate

__all__ = ["migrate"]
