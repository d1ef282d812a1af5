"""Holding a conversation with an agent, and reading what it did."""

import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import click

import cell
from cell_cli.agent_common import model_options, open_to_run, part, user_option, with_ways_on, workspace_option
from cell_cli.common import SETTINGS, command, fields, open_node, show
from cell_cli.terminal import attendant
from cell_cli.terminal.text import dim, safe

if TYPE_CHECKING:
    from cell_agent.runs import Run

SETTLED = ("done", "question", "interrupted", "cancelled", "new")


@command("chat", "cell agent chat", "cell agent chat release-notes")
@click.argument("session_name", metavar="[SESSION]", default="main")
@user_option
@workspace_option
@model_options
def chat(session_name: str, user_id: str | None, workspace: Path, **model: Any) -> None:
    """Talk with the agent. A session goes on from where it was left, and is "main" by default.

    Each line is a message. Ctrl-C interrupts an answer, and Ctrl-D leaves. With --json, each turn prints one object.
    """
    go_on = fields({"next": f"cell agent chat {shlex.quote(session_name)}"})["next"]
    with open_to_run(create=True) as node:
        agent = part("projects").find_agent(node, Path(), workspace)
        session = part("runs").Run.open_session(node, session_name, workspace, model, agent, user_id=user_id)
        talk = Chat(session, model, attendant.Screen(), at_terminal=sys.stdin.isatty() and not SETTINGS.json)
        if not SETTINGS.json and (manifest := part("workspace").undeployed_manifest(agent)):
            talk.screen.report("note", f"{manifest} differs from the deployed pack, which this session uses")
        try:
            for task in _tasks(node.cell(session.id), talk.at_terminal):
                answer = talk.take_turn(task)
                if answer["status"] not in SETTLED:
                    return show(answer | {"continue": go_on}, "run")
                if SETTINGS.json:
                    show(answer, "run")
        except (cell.Faulted, cell.Limit) as error:
            raise with_ways_on(error, go_on) from None
        except KeyboardInterrupt:
            click.echo(f"\nTo go on: {go_on}", err=True)
            sys.exit(130)


@dataclass(frozen=True)
class Chat:
    session: "Run"
    model_options: dict[str, Any]
    screen: attendant.Screen
    at_terminal: bool

    def take_turn(self, task: str | None) -> dict[str, Any]:
        """At a terminal, a turn that stalls or a message that is refused does not end the chat."""
        gives_up = False
        while True:
            try:
                return self._advance(task, gives_up)
            except (cell.Faulted, cell.Limit, cell.Invalid) as error:
                self.screen.end_line()
                if not self.at_terminal:
                    raise
                click.echo(dim("given up") if gives_up else safe(str(error)), err=True)
                if not error.details.get("stalled"):
                    return {"status": "cancelled"}
                question = "[t]ry again, [g]ive this turn up, or [l]ater: "
                choice = attendant.choose(question, ["try", "give", "later"])
                if choice == "later":
                    raise
                task, gives_up = None, choice == "give"

    def _advance(self, task: str | None, gives_up: bool) -> dict[str, Any]:
        interrupt = Event()
        if gives_up:
            interrupt.set()
        shown = {} if SETTINGS.json else {"report": self.screen.report, "stream": self.screen.stream}
        attend = attendant.Attendant(self.at_terminal, interrupt=interrupt)
        watcher = part("runs").Watcher(attend=attend, interrupt=interrupt, **shown)
        with _interruptible(interrupt):
            answer = fields(self.session.advance(self.model_options, watcher, task=task))
        if not SETTINGS.json:
            self.screen.end_turn(answer)
        return answer


def _tasks(handle: cell.Handle, at_terminal: bool) -> Iterator[str | None]:
    """Give None first if a turn was left unfinished, and then each line that is not blank."""
    view = handle.inspect()
    if view.status != "idle":
        yield None
    elif at_terminal and (last := view.state.get("answer")):
        click.echo(dim(attendant.as_prose(last)))
    if at_terminal:
        with suppress(ImportError):
            import readline  # Importing it gives `input` a line editor.

            readline.parse_and_bind("set enable-bracketed-paste on")  # Lines that are pasted together are one message.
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
        if name is None:
            found = runs.Run.latest(node, workspace)
        elif name in (row["session"] for row in runs.list_sessions(node, workspace)):
            found = runs.Run.find_session(node, name, workspace)
        else:
            try:
                found = runs.Run(node, name)
            except cell.NotFound:
                raise cell.NotFound(f"there is no session or run {name!r}; see `cell agent sessions`") from None
        entries = runs.read_log(node.cell(found.id))
    show({"run": found.name, "cell": found.id, "log": entries}, "audit")


COMMANDS = (chat, sessions, log)
