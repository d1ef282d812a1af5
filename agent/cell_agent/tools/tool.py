"""What a tool is, and what it is given when it runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cell
from cell_agent.policy import OUTSIDE, Decision, Policy, Request
from cell_agent.policy.places import Place, Places
from cell_agent.secrets import Secrets
from cell_agent.tools.settings import Settings


class Refused(cell.Failed):
    """Policy refused a call, or something that the call came upon."""


class Tool(NamedTuple):
    """`run` gives text or any JSON value, and may be async.

    It raises `cell.Failed` if nothing happened. Any other error leaves the outcome unknown.
    """

    name: str
    description: str
    schema: dict[str, Any]
    kind: str  # This is its side-effect class, such as "read_only".
    run: Callable[["Call"], object]
    paths: Sequence[str] = ()  # Policy judges the arguments of these names as paths.
    urls: Sequence[str] = ()  # It judges these as URLs.
    preview: Callable[["Call"], str] | None = None  # It gives a diff for whoever approves a call, and changes nothing.


class Call(NamedTuple):
    tool: Tool
    arguments: dict[str, Any]
    operation: str  # This id never changes, so it serves as an idempotency key.
    approved: bool
    policy: Policy
    places: Places
    secrets: Secrets
    settings: Settings
    session: str | None = None  # This is the name of the session that makes the call. A run of one task has none.
    user_id: str | None = None  # This is the user of that session or run, if it has one.

    def find(self, path: str | Path) -> Place:
        return self.places.find(path, writing=self.tool.kind != "read_only")

    def judge(self, **target: Any) -> Decision:
        """Return the policy's answer for a `place` or a `host` that the tool has come upon."""
        return self.policy.judge([Request(self.tool.name, self.tool.kind, **target)])

    def may_read(self, place: Place) -> bool:
        """Judge a file that a listing or a search has come upon. Neither is a way around a rule on `read_file`."""
        reading = self.policy.judge([Request("read_file", "read_only", place)])
        barred = not permits(reading, self.approved) and reading.rule != OUTSIDE.rule
        return permits(self.judge(place=place), self.approved) and not barred

    def path(self, argument: str = "path") -> Path:
        """Return where an argument leads once links are resolved, if the call may go there."""
        place = self.find(self.arguments.get(argument, "."))
        enforce(self.judge(place=place), self.approved)
        return place.real


def permits(decision: Decision, approved: bool) -> bool:
    return decision.verdict == "allow" or (decision.verdict == "ask" and approved)


def enforce(decision: Decision, approved: bool) -> None:
    if not permits(decision, approved):
        raise Refused(f"refused by the rule {decision.rule}: {decision.reason}")
