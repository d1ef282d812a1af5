"""Commands by which an operator controls a cell as a whole."""

from dataclasses import KW_ONLY
from typing import Annotated

from cell_engine.commands.base import Action, Transition
from cell_engine.rounds.acts import shown_grants
from cell_engine.rules import grants, lifecycle, unchanged, upgrading
from cell_engine.turn import Turn
from cell_engine.views import ActionView, View, action_fields, view_fields

Source = Annotated[str, "A rune program."]
Imports = Annotated[
    dict[str, str] | None, "The text of each file that it imports, by its path from the folder of `file`."
]
Migration = Annotated[str | None, "A rune expression that makes the new state from ~mem."]
Seen = Annotated[int | None, "The index of the commit that you looked at. If the matter has moved on, it is refused."]


class PauseView(ActionView):
    """A cell after `pause`. While `pausing`, it is active until its live invocation ends."""

    pausing: bool


class Pause(Transition[PauseView, bool], name="pause"):
    """Start nothing new. With `after_current`, the live invocation first runs to its end."""

    role = "operator"
    route = "POST /cells/{cell}/pause"
    once = True

    _: KW_ONLY
    after_current: Annotated[bool, "Let the live invocation run to its end first."] = False
    seen: Seen = None

    def decide(self, turn: Turn) -> bool:
        if self.after_current:
            unchanged.require_same_event(turn, self.seen)
        lifecycle.pause(turn, self.after_current)
        return bool(turn.records)

    def report(self, turn: Turn, decision: bool) -> PauseView:
        return PauseView(**action_fields(turn, decision), pausing=turn.cell.pausing)


class Resume(Action, name="resume"):
    """Let a paused cell go on, or withdraw a pause that waits for the live invocation to end."""

    role = "operator"
    route = "POST /cells/{cell}/resume"
    advances = once = True

    _: KW_ONLY
    seen: Seen = None

    def act(self, turn: Turn) -> None:
        unchanged.require_same_pause(turn, self.seen)
        lifecycle.resume(turn)


class CancelView(View):
    """A cell after `cancel` or `retire`, with the events that were cancelled."""

    cancelled: list[str]
    cancelling: bool  # The event has not ended yet, since the cancel waits for an effect or for the undoing.


def _cancel_view(turn: Turn, cancelled: list[str]) -> CancelView:
    live = turn.cell.live
    return CancelView(**view_fields(turn), cancelled=cancelled, cancelling=bool(live and live.cancel))


class Cancel(Transition[CancelView, list[str]], name="cancel"):
    """End the live invocation, leaving the state as it was. Its `undo` blocks run first."""

    role = "operator"
    route = "POST /cells/{cell}/cancel"
    once = True

    _: KW_ONLY
    force: Annotated[bool, "Skip the undo blocks."] = False
    event: Annotated[str | None, "End this event or nothing: if it is not the current one, it is refused."] = None
    seen: Seen = None

    def decide(self, turn: Turn) -> list[str]:
        unchanged.require_same_invocation(turn, self.seen)
        return lifecycle.cancel(turn, force=self.force, event=self.event)

    def runs_on(self, decision: list[str]) -> bool:
        return bool(decision)

    def report(self, turn: Turn, decision: list[str]) -> CancelView:
        return _cancel_view(turn, decision)


class Retire(Transition[CancelView, list[str]], name="retire"):
    """Cancel all work, for good. The history stays readable."""

    role = "admin"
    route = "POST /cells/{cell}/retire"
    once = True
    quick = False  # The inbox may be long.

    def decide(self, turn: Turn) -> list[str]:
        return lifecycle.retire(turn)

    def report(self, turn: Turn, decision: list[str]) -> CancelView:
        return _cancel_view(turn, decision)


class RevokeView(View):
    """A cell with its grants."""

    grants: dict[str, str]


class GrantView(RevokeView):
    """A cell with its grants, and those of them that its code does not use."""

    unused: list[str]


class Grant(Transition[GrantView, None], name="grant"):
    """Allow the cell an act. With `ask`, each use waits for an approval."""

    role = "admin"
    route = "POST /cells/{cell}/grant"
    once = grants = True

    act: str
    _: KW_ONLY
    ask: bool = False

    def decide(self, turn: Turn) -> None:
        grants.give(turn, self.act, "ask" if self.ask else "allow")

    def report(self, turn: Turn, decision: None) -> GrantView:
        return GrantView(**view_fields(turn), grants=shown_grants(turn.cell.grants), unused=grants.unused(turn))


class Revoke(Transition[RevokeView, None], name="revoke"):
    """Take a grant away."""

    role = "operator"
    route = "POST /cells/{cell}/revoke"
    once = True

    act: str

    def decide(self, turn: Turn) -> None:
        grants.revoke(turn, self.act)

    def report(self, turn: Turn, decision: None) -> RevokeView:
        return RevokeView(**view_fields(turn), grants=shown_grants(turn.cell.grants))


class UpgradeView(View):
    """A cell after `upgrade`, with the acts that its new code uses and lacks."""

    ungranted: list[str]


class Upgrade(Transition[UpgradeView, list[str]], name="upgrade"):
    """Give a cell new code."""

    role = "admin"
    once = grants = True
    quick = False  # It compiles, and a migration may run long.

    source: Source
    file: str = "<source>"
    migrate: Migration = None
    imports: Imports = None

    def decide(self, turn: Turn) -> list[str]:
        return upgrading.upgrade(turn, self.source, self.file, self.migrate, self.imports)

    def report(self, turn: Turn, decision: list[str]) -> UpgradeView:
        return UpgradeView(**view_fields(turn), ungranted=decision)
