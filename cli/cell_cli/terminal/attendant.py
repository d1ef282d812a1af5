"""A run at the terminal: its progress, and the questions that it has for a person."""

import json
import select
import sys
import time
from collections.abc import Callable, Mapping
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


def as_prose(text: str) -> str:
    return "\n".join(safe(line.expandtabs(4)) for line in text.replace("\r\n", "\n").split("\n"))


class Screen:
    """A conversation: the model's words on standard output as they arrive, and news of its tools in between."""

    def __init__(self) -> None:
        self._is_mid_line = False
        self._streamed = ""  # This is what the latest request has said.

    def stream(self, words: str) -> None:
        click.echo(as_prose(words), nl=False)
        self._is_mid_line = not words.endswith("\n")
        self._streamed += words

    def report(self, kind: str, words: str) -> None:
        self.end_line()
        if kind == "model":
            self._streamed = ""
        else:
            report(kind, words)

    def end_line(self) -> None:
        if self._is_mid_line:
            click.echo()
        self._is_mid_line = False

    def end_turn(self, answer: Mapping[str, Any]) -> None:
        """A question was not streamed, and nor was an answer that another process got."""
        self.end_line()
        if answer["status"] == "interrupted":
            click.echo(dim("interrupted"), err=True)
        elif answer["answer"] and answer["answer"].strip() != self._streamed.strip():
            click.echo(as_prose(answer["answer"]))
        self._streamed = ""


class Attendant:
    """Asks at the terminal, or waits for `seconds` in all. Either way an answer from elsewhere is taken too."""

    def __init__(self, asks: bool, seconds: float, allow: Callable[[Handle, Mapping[str, Any]], None]) -> None:
        self._asks, self._patience, self._allow = asks, seconds, allow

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
        choices: dict[str, Callable[[], object]]
        if wait["status"] == "awaiting-approval":
            question = "Allow it? [y]es, [n]o, or [l]ater: "
            choices = {"y": lambda: handle.approve(operation), "n": lambda: handle.deny(operation)}
            if isinstance(wait["arguments"], dict) and {"tool", "arguments", "reason"} <= wait["arguments"].keys():
                question = "Allow it? [y]es, [a]lways in this session, [n]o, or [l]ater: "
                choices["a"] = lambda: self._allow(handle, wait)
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
            word = {"yes": "y", "no": "n", "later": "l", "always": "a"}.get(line.strip(), line.strip())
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
    lines += str(asked["diff"]).expandtabs(4).split("\n") if asked.get("diff") else []
    if "rule" in asked:
        lines.append(f"{asked['rule']}: {asked.get('reason')}")
    if wait["doubt"]:
        lines.append(wait["doubt"])
    return "\n".join(["", *map(safe, lines)])
