"""The pieces of a layout. Whatever came from a user passes through `safe`, so it cannot drive the terminal."""

import json
import re
import shutil
from datetime import datetime
from typing import Any

import click

from cell_model.errors import Error

Fields = dict[str, Any]

COLOURS = {
    "idle": "green", "ready": "cyan", "queued": "cyan", "running": "cyan", "sleeping": "blue", "paused": "yellow",
    "awaiting-approval": "yellow", "awaiting-executor": "yellow", "unknown-outcome": "red", "cancelled": "red",
    "result": "green", "outcome": "green", "event": "cyan", "operation": "yellow", "attempt": "yellow",
    "receiving": "blue", "received": "green", "reception": "green", "unread": "red", "cancel_request": "red",
    "retrying": "yellow", "deferral": "yellow",
    "fault": "red", "failure": "red", "denial": "red", "doubt": "red", "cancel": "red",
}  # fmt: skip
SHORT_ID = 12
MOST_LINES = 40


def safe(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def coloured(word: str, width: int = 0) -> str:
    return click.style(word.ljust(width), fg=COLOURS.get(word))


def dim(text: str) -> str:
    return click.style(text, dim=True)


def brief(value: Any, width: int = 60) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return safe(text if len(text) <= width else text[: width - 1] + "…")


def whole(value: Any) -> str:
    width = shutil.get_terminal_size().columns - 14
    if len(text := json.dumps(value, ensure_ascii=False)) <= width:
        return safe(text)
    lines = json.dumps(value, ensure_ascii=False, indent=2).split("\n")
    shown = [safe(line if len(line) <= 2000 else line[:2000] + "…") for line in lines[:MOST_LINES]]
    more = [dim(f"… {len(lines) - MOST_LINES:,} more lines; --json gives them all")] if len(lines) > MOST_LINES else []
    return "\n".join(shown + more)


def short(text: str) -> str:
    return re.sub(r"\b[0-9a-f]{64}\b", lambda found: found[0][:SHORT_ID], text)


def when(ms: int) -> str:
    try:
        return datetime.fromtimestamp(ms / 1000).strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError):
        return "the far future"


def labelled(rows: list[tuple[str, str]]) -> str:
    width = max((len(label) for label, _ in rows), default=0) + 2
    return "\n".join(dim(label.ljust(width)) + text.replace("\n", "\n" + " " * width) for label, text in rows)


def table(headings: list[str], rows: list[list[str]], empty: str) -> str:
    if not rows:
        return dim(empty)
    widths = [max(len(row[column]) for row in (headings, *rows)) for column in range(len(headings))]
    lines = ["  ".join(coloured(text, width) for text, width in zip(row, widths, strict=True)) for row in rows]
    return "\n".join([dim("  ".join(map(str.ljust, headings, widths)).rstrip()), *lines])


def fields(answer: Fields) -> str:
    shown = [(name, value) for name, value in answer.items() if value not in (None, [], {}) or name == "state"]
    return labelled([(name, _field(name, value)) for name, value in shown])


def _field(name: str, value: Any) -> str:
    prose = isinstance(value, str) and name not in ("state", "value", "arguments", "reply")
    return "\n".join(map(safe, value.split("\n"))) if prose else whole(value)


def noun(record: Fields, name: str) -> str:
    if large := record.get(f"large_{name}"):
        return f"({large['bytes']:,} bytes; `cell show` gives it)"
    return brief(record[name]) if name in record else ""


def rows(answer: Fields) -> str:
    """An answer whose one field is a list of like rows."""
    ((name, found),) = answer.items()
    texts = [
        [safe(v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for v in row.values()] for row in found
    ]
    return table([key.upper() for row in found[:1] for key in row], texts, f"no {name}")


def refusal(error: Error) -> str:
    lines = [safe(line.expandtabs(1)) for line in short(str(error)).split("\n")]
    return click.style(f"error ({error.code}): ", fg="red", bold=True) + "\n".join(lines)


def within_tenant(row: Fields, name: str) -> str:
    """A name, after its tenant if the list is of several tenants."""
    return safe(f"{row['tenant']}: {name}" if "tenant" in row else name)


def place(where: Fields) -> str:
    """A file and a line, and for rune a column. It is empty if there is no file."""
    parts = (where["file"], where["line"], where.get("column"))
    return safe(":".join(str(part) for part in parts if part)) if where["file"] else ""


def grants(modes: Fields) -> str:
    return ", ".join(act + (" (ask)" if mode == "ask" else "") for act, mode in modes.items())
