"""A run at the terminal: its progress, and the questions that it has for a person."""

import json
import select
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click

from cell import Conflict, Handle
from cell_cli.terminal.text import dim, safe

COLOURS = {"tool": "cyan", "refused": "yellow", "failed": "red", "unsure": "red"}
NEWS_LENGTH = 200
POLL_SECONDS = 0.2


def report(kind: str, words: str) -> None:
    line = safe(words if len(words) <= NEWS_LENGTH else words[: NEWS_LENGTH - 1] + "…")
    click.echo(f"{click.style(kind.ljust(8), fg=COLOURS.get(kind), dim=kind not in COLOURS)}{line}", err=True)


class Attendant:
    """Asks at the terminal, or waits for `seconds` in all. Either way an answer from elsewhere is taken too."""

    def __init__(self, asks: bool, seconds: float) -> None:
        self._asks, self._patience = asks, seconds

    def __call__(self, handle: Handle, wait: Mapping[str, Any]) -> bool:
        if not self._asks:
            self._patience -= POLL_SECONDS
            if self._patience >= 0:
                time.sleep(POLL_SECONDS)
            return self._patience >= 0
        with suppress(Conflict):  # somebody else answered first
            return self._ask(handle, wait)
        return True

    def _ask(self, handle: Handle, wait: Mapping[str, Any]) -> bool:
        operation, attempt = wait["operation"], wait["attempt"]
        if wait["status"] == "awaiting-approval":
            question = "Allow it? [y]es, [n]o, or [l]ater: "
            choices = {"y": lambda: handle.approve(operation), "n": lambda: handle.deny(operation)}
        else:
            question = "Its outcome is unknown. Did it happen? [y]es, [n]o, [r]un it again, or [l]ater: "
            choices = {
                "y": lambda: handle.outcome(operation, attempt, "it was carried out, but its output was lost"),
                "n": lambda: handle.fail(operation, attempt, f"it had no effect: {wait['doubt'] or 'it was cut off'}"),
                "r": lambda: handle.retry(operation, attempt),
            }
        click.echo(_subject(wait), err=True)
        while True:
            click.echo(click.style(question, bold=True), nl=False, err=True)
            while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
                if not any(dict(row) == wait for row in handle.inspect().pending):
                    click.echo(dim("answered elsewhere"), err=True)
                    return True
            line = sys.stdin.readline().lower()
            word = {"yes": "y", "no": "n", "later": "l"}.get(line.strip(), line.strip())
            if not line or word == "l":
                return False
            if word in choices:
                choices[word]()
                return True


def _subject(wait: Mapping[str, Any]) -> str:
    """Nothing is cut here: a person approves all of it."""
    asked = wait["arguments"]
    if not (isinstance(asked, dict) and "tool" in asked):
        return safe(f"{wait['act'].rpartition('_')[0]}: {wait['doubt']}")
    lines = [str(asked["tool"]), *json.dumps(asked.get("arguments"), ensure_ascii=False, indent=2).split("\n")]
    if "rule" in asked:
        lines.append(f"{asked['rule']}: {asked.get('reason')}")
    if wait["doubt"]:
        lines.append(wait["doubt"])
    return "\n".join(["", *map(safe, lines)])
