"""Source text as people save it and as they read it in a message."""

SHOWN_COLUMNS = 100


def normalise(source: str) -> str:
    """The source without a byte order mark, and with one kind of line ending."""
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def excerpt(source: str, file: str, line: int, column: int) -> str:
    """A position, its line of source, and a caret under it. Lines and columns count from 1."""
    place = f"{file}:{line}:{column}"
    lines = normalise(source).split("\n", line)
    if not 1 <= line <= len(lines):
        return place
    text = lines[line - 1]
    start = max(0, column - SHOWN_COLUMNS // 2) if len(text) > SHOWN_COLUMNS else 0
    stop = start + SHOWN_COLUMNS
    before, after = "…" * (start > 0), "…" * (stop < len(text))
    shown = "".join(letter if letter.isprintable() else " " for letter in text[start:stop])
    return f"{place}\n  {before}{shown}{after}\n  {' ' * (len(before) + column - 1 - start)}^"
