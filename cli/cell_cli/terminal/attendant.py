"""A run at the terminal: its progress, and the questions that it has for a person."""

import json
import select
import sys
import termios
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import click

from cell import Handle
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


def choose(question: str, answers: Collection[str], is_moot: Callable[[], bool] = lambda: False) -> str | None:
    """Ask until one of `answers`, or its first letter, is typed. Ctrl-D is "later". Return None once `is_moot`."""
    spellings = {spelling: answer for answer in answers for spelling in (answer, answer[0])}
    while True:
        # What was typed or pasted before the question appeared is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        click.echo(click.style(question, bold=True), nl=False, err=True)
        while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            if is_moot():
                return None
        if not (line := sys.stdin.readline()):
            return "later"
        if answer := spellings.get(line.strip().lower()):
            return answer


@dataclass
class Attendant:
    """It asks at the terminal, or else waits. Either way, an answer from elsewhere is taken too."""

    asks: bool
    patience: float = 0  # If it does not ask, it waits this many seconds in all.
    interrupt: Event = field(default_factory=Event)  # Once it is set, a question is withdrawn.

    def __call__(self, handle: Handle, wait: Mapping[str, Any]) -> bool:
        if self.asks:
            return self._ask(handle, wait)
        self.patience -= POLL_SECONDS
        if self.patience >= 0:
            time.sleep(POLL_SECONDS)
        return self.patience >= 0

    def _ask(self, handle: Handle, wait: Mapping[str, Any]) -> bool:
        def is_moot() -> bool:
            return self.interrupt.is_set() or not any(dict(row) == wait for row in handle.inspect().pending)

        question, actions = _question(handle, wait)
        click.echo(_subject(wait), err=True)
        answer = choose(question, [*actions, "later"], is_moot)
        if answer is None:
            click.echo("" if self.interrupt.is_set() else dim("answered elsewhere"), err=True)
        elif answer in actions:
            actions[answer]()
        return answer != "later"


def _question(handle: Handle, wait: Mapping[str, Any]) -> tuple[str, dict[str, Callable[[], object]]]:
    """Return what to ask about an operation, and what each answer does."""
    from cell_agent.runs import allow_for_session, is_tool_call

    operation, attempt = wait["operation"], wait["attempt"]
    if wait["status"] == "unknown-outcome":
        return "Its outcome is unknown. Did it happen? [y]es, [n]o, [r]un it again, or [l]ater: ", {
            "yes": lambda: handle.outcome(operation, attempt, "it was carried out, but its output was lost"),
            "no": lambda: handle.fail(operation, attempt, f"it had no effect: {wait['doubt'] or 'it was cut off'}"),
            "run": lambda: handle.retry(operation, attempt),
        }
    actions: dict[str, Callable[[], object]] = {
        "yes": lambda: handle.approve(operation),
        "no": lambda: handle.deny(operation),
    }
    if not is_tool_call(wait):
        return "Allow it? [y]es, [n]o, or [l]ater: ", actions
    actions["always"] = lambda: allow_for_session(handle, wait)
    return "Allow it? [y]es, [a]lways in this session, [n]o, or [l]ater: ", actions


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
