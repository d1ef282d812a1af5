"""Seeing a run through whatever it waits for, until it ends or needs a person who is not there."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cell
from cell_agent.runs.allowing import approve_if_allowed
from cell_agent.runs.watching import INTERRUPTION, Watcher

POLL_SECONDS = 0.1
RECENT_COMMITS = 64
NEEDS_A_PERSON = ("awaiting-approval", "unknown-outcome")
ENDED = ("idle", "cancelled")


def is_stalled(view: cell.View) -> bool:
    """A stall is an act that waits for approval. To approve it tries again, and to deny it gives the turn up."""
    return any(wait.act.startswith("stall_") and wait.status == "awaiting-approval" for wait in view.pending)


@dataclass(frozen=True)
class Driver:
    handle: cell.Handle  # Its node has the run's adapters.
    watcher: Watcher

    def see_through(self, go_on: Callable[[], cell.View]) -> cell.View:
        """Call `go_on` until there is nothing more to do here. A run that had stalled is tried again, once."""
        view: cell.View = self.handle.inspect()
        if is_stalled(view) and not self.watcher.interrupt.is_set():
            with suppress(cell.Conflict):  # Another process has answered it.
                self.handle.approve(view.pending[0].operation)
        while True:
            view = go_on()
            is_leaving = self.watcher.leave is not None and self.watcher.leave.is_set()
            if view.status in ENDED or view.lifecycle != "active" or is_leaving:
                return view
            with suppress(cell.Conflict):
                if not self._attend(view):
                    return view

    def _attend(self, view: cell.View) -> bool:
        """Deal with what the run waits for, and return whether to go on."""
        wait = next((wait for wait in view.pending if wait.status in NEEDS_A_PERSON), None)
        is_interrupted = self.watcher.interrupt.is_set()
        if wait is None:
            if is_interrupted and view.pending and view.pending[0].status == "retrying":
                self._end_pause(view.pending[0], view.head.index)
            time.sleep(POLL_SECONDS)
            return True
        if not is_interrupted:
            return not is_stalled(view) and (
                approve_if_allowed(self.handle, wait) or self.watcher.attend(self.handle, wait)
            )
        if wait.status == "unknown-outcome":  # Only a person can say what happened.
            return False
        if is_stalled(view):  # The denial ends this turn, and one that waits behind it must not end too.
            self.watcher.interrupt.clear()
        self.handle.deny(wait.operation, INTERRUPTION)
        return True

    def _end_pause(self, wait: Mapping[str, Any], head: int) -> None:
        """Offer a call that is to be retried at once, so that its adapter sees the interrupt and ends the turn."""
        commits = self.handle.history(max(0, head - RECENT_COMMITS), RECENT_COMMITS).history
        records = [record for commit in commits for record in commit.records]
        attempts = [one.id for one in records if one.kind == "attempt" and one.operation == wait["operation"]]
        if attempts:
            self.handle.retry(wait["operation"], attempts[-1])
