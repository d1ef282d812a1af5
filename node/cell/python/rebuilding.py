"""Running an app's code against recorded rounds: to go on with an invocation, and to check code or history."""

import os
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from cell.python.app import App
from cell.python.invocation import Invocation
from cell.worker.steps import Flow
from cell_engine.commands.base import Request
from cell_engine.commands.rounds import ReadRounds, RoundsPage
from cell_engine.rounds.protocol import PastRound, Start


class LaterRounds(NamedTuple):
    """The rounds that were recorded after an invocation last read its history."""

    rounds: list[PastRound]
    loose_before: int
    end: int | None

    def follow_on_from(self, invocation: Invocation) -> bool:
        """Whether they are of this invocation, and include every round that it has run meanwhile."""
        if not self.rounds or self.rounds[-1].number + 1 < invocation.rounds or invocation.execution.is_closed():
            return False
        return all(
            past.number > 0 and (past.number >= invocation.rounds or past.id in invocation.round_ids)
            for past in self.rounds
        )

    def replay_on(self, invocation: Invocation) -> None:
        for past in self.rounds:
            if past.number >= invocation.rounds:
                invocation.replay(past, is_loose=past.number < self.loose_before)
        invocation.read_until = self.end


def new_invocation(app: App, start: Start) -> Invocation:
    program = app.programs[start.program]
    return Invocation(start, partial(program.run, start), program.is_workflow)


def read_rounds(tenant: str, cell: str, first: int | None) -> Flow[RoundsPage]:
    page: RoundsPage = (yield Request(ReadRounds(first), tenant, os.urandom(16).hex(), cell)).answer
    return page


def rebuild(app: App, tenant: str, cell: str) -> Flow[Invocation | None]:
    """The cell's live invocation after its last round, or None if it has had none. It raises `Different`."""
    return (yield from _replay(app, tenant, cell, None, {}, lambda: None))


def read_later_rounds(tenant: str, cell: str, first: int) -> Flow[LaterRounds]:
    rounds: list[PastRound] = []
    while True:
        page = yield from read_rounds(tenant, cell, first)
        rounds += map(PastRound.from_row, page.raw["rounds"])
        if page.next is None:
            return LaterRounds(rounds, page.loose_before, page.end)
        first = page.next


def replay_all(app: App, tenant: str, cell: str) -> Flow[int]:
    """Replay every invocation that the cell has had, and return their number. It raises `Different`."""
    loosened: dict[str, int] = {}
    first: int | None = 0
    while first is not None:  # A loose redrive is recorded after the rounds that it bears on, so those are found first.
        page = yield from read_rounds(tenant, cell, first)
        loosened, first = loosened | page.loosened, page.next
    begun = count()
    if last := (yield from _replay(app, tenant, cell, 0, loosened, begun.__next__)):
        last.close()
    return next(begun)


def _replay(
    app: App, tenant: str, cell: str, first: int | None, loosened: dict[str, int], on_start: Callable[[], object]
) -> Flow[Invocation | None]:
    invocation: Invocation | None = None
    is_whole = first is not None
    try:
        while True:
            page = yield from read_rounds(tenant, cell, first)
            starts = (Start(*row) for row in page.raw["starts"])
            for past in map(PastRound.from_row, page.raw["rounds"]):
                if past.number == 0:
                    if invocation:
                        invocation.close()
                    invocation = new_invocation(app, next(starts))
                    on_start()
                assert invocation
                loose_before = loosened.get(past.event, 0) if is_whole else page.loose_before
                invocation.replay(past, is_loose=past.number < loose_before)
                if is_whole and (result := page.raw["results"].get(past.id)):
                    invocation.require_result(*result)
            if (first := page.next) is None:
                if invocation:
                    invocation.read_until = page.end
                return invocation
    except BaseException:
        if invocation:
            invocation.close()
        raise
