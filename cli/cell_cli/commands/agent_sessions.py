"""Holding a conversation with an agent, and reading what it did."""

import logging
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import Any

import click

import cell
from cell_cli.agent_common import model_options, part, workspace_option
from cell_cli.common import SETTINGS, command, fields, open_node, require_owner, show
from cell_cli.terminal import attendant
from cell_cli.terminal.text import dim

SETTLED = ("done", "question", "interrupted", "cancelled", "new")


@command("chat", "cell agent chat", "cell agent chat release-notes")
@click.argument("session_name", metavar="[SESSION]", default="main")
@workspace_option
@model_options
def chat(session_name: str, workspace: Path, **model: Any) -> None:
    """Talk with the agent. A session goes on from where it was left, and is "main" by default.

    Each line is a message. Ctrl-C interrupts an answer, and Ctrl-D leaves. With --json, each turn prints one object.
    """
    require_owner()
    runs, screen = part("runs"), attendant.Screen()
    logging.getLogger("cell").addHandler(logging.NullHandler())  # The session reports its own trouble.
    at_terminal = sys.stdin.isatty() and not SETTINGS.json
    attend = attendant.Attendant(at_terminal, 0, runs.allow_for_session)
    go_on = fields({"next": f"cell agent chat {shlex.quote(session_name)}"})["next"]
    with open_node(create=True, long=True) as node:
        agent = part("projects").find_agent(node, Path(), workspace)
        session = runs.Run.open_session(node, session_name, workspace, model, agent)
        shown = {} if SETTINGS.json else {"report": screen.report, "stream": screen.stream}
        if not SETTINGS.json and (manifest := part("workspace").undeployed_manifest(agent)):
            screen.report("note", f"{manifest} differs from the deployed pack, which this session uses")
        try:
            for task in _tasks(node.cell(session.id), at_terminal):
                watcher = runs.Watcher(attend=attend, **shown)
                with _interruptible(watcher.interrupt):
                    answer = fields(session.advance(model, watcher, task=task))
                is_settled = answer["status"] in SETTLED
                if not SETTINGS.json:
                    screen.end_turn(answer)
                if SETTINGS.json or not is_settled:
                    show(answer if is_settled else answer | {"continue": go_on}, "run")
                if not is_settled:
                    return
        except (cell.Faulted, cell.Limit) as error:
            screen.end_line()
            raise type(error)(f"{error}: {go_on}", **error.details) from None
        except KeyboardInterrupt:
            click.echo(f"\nTo go on: {go_on}", err=True)
            sys.exit(130)


def _tasks(handle: cell.Handle, at_terminal: bool) -> Iterator[str | None]:
    """Give None first if a turn was left unfinished, and then each line that is not blank."""
    view = handle.inspect()
    if view.status != "idle":
        yield None
    elif at_terminal and (last := view.state.get("answer")):
        click.echo(dim(attendant.as_prose(last)))
    if at_terminal:
        with suppress(ImportError):
            import readline  # noqa: F401  # Importing it gives `input` a line editor.
    with suppress(EOFError):
        while True:
            if line := input("\n> " if at_terminal else "").lstrip("\ufeff").strip():
                yield line


@contextmanager
def _interruptible(interrupt: Event) -> Iterator[None]:
    """The first Ctrl-C ends the turn at its next step. The second leaves at once."""

    def handle(number: int, frame: object) -> None:
        if interrupt.is_set():
            raise KeyboardInterrupt
        interrupt.set()

    before = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@command("sessions", "cell agent sessions")
@workspace_option
def sessions(workspace: Path) -> None:
    """List this project's sessions, the latest first."""
    with open_node() as node:
        found = part("runs").list_sessions(node, workspace)
    show({"sessions": found}, "rows")


@command("log", "cell agent log", "cell agent log release-notes")
@click.argument("name", metavar="[SESSION|RUN]", required=False)
@workspace_option
def log(name: str | None, workspace: Path) -> None:
    """Show what a session or a run did: its calls, their rules, and approvals. By default, the last one."""
    runs = part("runs")
    with open_node(long=True) as node:
        try:
            found = runs.Run.find_session(node, name, workspace) if name else runs.Run.latest(node, workspace)
        except cell.NotFound:
            if not name:
                raise
            found = runs.Run(node, name)
        entries = runs.read_log(node.cell(found.id))
    show({"run": found.name, "cell": found.id, "log": entries}, "audit")


COMMANDS = (chat, sessions, log)
