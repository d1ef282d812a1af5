"""Commands that start a workflow, and wait for its end."""

from typing import Annotated, Any

from cell_engine import keys, views
from cell_engine.commands.base import EventValue, Holder, Request, Transition
from cell_engine.commands.events import DEFAULT_ORIGIN
from cell_engine.inbox import event_at
from cell_engine.lookup import address_for
from cell_engine.programs.births import START_COMMIT, start_workflow
from cell_engine.programs.versions import cell_name
from cell_engine.replies import Follow
from cell_engine.rules.admission import make_event
from cell_engine.turn import Turn
from cell_engine.views import EventView
from cell_model import records as r
from cell_model.errors import Invalid


class FollowsStart(Transition[EventView, Follow]):
    """A command that answers with the view of the one event that a workflow runs."""

    role = "submitter"
    advances = True

    def follow(self, turn: Turn, decision: Follow) -> Follow:
        return decision

    def report(self, turn: Turn, decision: Follow) -> EventView:
        origin, nonce = decision.origin or "", decision.nonce or ""
        return views.event_view(turn, keys.nonce(turn.cell.space, origin, nonce), nonce, decision.duplicate)


class Start(FollowsStart, name="start"):
    """Start a workflow. With the same value again, it gives the same cell."""

    creates = True

    program: str
    key: Annotated[str, "Any printable text. The cell is named PROGRAM/KEY."]
    value: EventValue
    is_checked: Annotated[bool, "The caller has checked the value against the workflow's annotation."] = False

    def prepare(self, holder: Holder, request: Request) -> tuple[bytes, Transition[EventView, Any]]:
        return address_for(request.tenant, cell_name(self.program, self.key)), self

    def decide(self, turn: Turn) -> Follow:
        event = make_event(turn, self.value, turn.request, DEFAULT_ORIGIN, None)
        if start_workflow(turn, f"{self.program}/{self.key}", event, self.is_checked):
            return _following(event)
        first = event_at(turn, START_COMMIT)
        return _following(first, duplicate=first.nonce != turn.request)  # The same request may come twice.


class Execute(Start, name="execute"):
    """Start a workflow, and wait for it as far as the caller's node can move it on."""

    waits = True


class AwaitEnding(FollowsStart, name="await_ending"):
    """Wait for a workflow to end."""

    waits = True

    def decide(self, turn: Turn) -> Follow:
        cell = turn.cell
        if not cell.is_workflow:
            raise Invalid(f"{cell.name or cell.hex} is not a workflow, so it has no result. `inspect` shows its state")
        return _following(event_at(turn, START_COMMIT))


def _following(event: r.Event, duplicate: bool = False) -> Follow:
    return Follow(START_COMMIT, event.origin, event.nonce, duplicate)
