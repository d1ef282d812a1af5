"""The `observation` record, which holds what a run drew at random and read of time zones, and its way back."""

from collections.abc import Iterator

from cell_engine.head import Invocation
from cell_engine.turn import Turn
from cell_model import Noun, freeze, limits, plain
from cell_model import records as r
from cell_rune import Observed, Outside


def live_outside(turn: Turn) -> Outside:
    """The request's id is random, so no copy of the cell gets this seed. The index tells a turn's runs apart."""
    return Outside(f"{turn.request}-{turn.cell.index}")


def recorded_outside(observation: r.Record) -> Outside:
    """What a run was given, if this is the first record that it made. This machine's zones are never asked."""
    if type(observation) is not r.Observation:
        return Outside("", rules=lambda question: None)
    return Outside(observation.seed, rules=plain(observation.offsets).get)


def observations(turn: Turn, current: Invocation, outside: Outside | None) -> Iterator[r.Observation]:
    if outside and outside.is_used:
        offsets = freeze(outside.offsets, turn.cell.chunks, limits.STATE_BYTES, "what a run read of time zones")
        yield r.Observation(current.id, outside.seed, dict(sorted(outside.drawn.items())), offsets)


class Observer:
    """Gathers the observations of one invocation for its script."""

    def __init__(self, earlier: Observed) -> None:
        self._draws: dict[str, list[Noun]] = {kind: [*seeds] for kind, seeds in earlier.draws.items()}
        self._offsets: dict[str, list[Noun]] = {question: [*each] for question, each in earlier.offsets.items()}
        self._drawn_by_rerun: dict[str, int] = {}

    def note(self, observation: r.Observation, now: int, is_rerun: bool) -> None:
        """A run that plays a script counts its draws from the top of the invocation, and any other only its own."""
        if is_rerun:
            self._drawn_by_rerun = observation.drawn
        for kind, count in observation.drawn.items():
            seeds = self._draws.setdefault(kind, [])
            before = seeds[-1][1] if seeds else 0
            if (total := count if is_rerun else before + count) > before:
                seeds.append([observation.seed, total])
        for question, offset in plain(observation.offsets).items():
            answers = self._offsets.get(question, [])
            # A zone that was missing is looked for again, since installing it may be the very fix.
            if offset is not None and (not answers or answers[-1][1] != offset):
                self._offsets.setdefault(question, []).append([now, offset])

    def go_live(self) -> None:
        """A rerun has come to a wait. Later runs draw afresh, so the draws that it did not come to are dropped."""
        for kind, seeds in self._draws.items():
            used = self._drawn_by_rerun.get(kind, 0)
            while len(seeds) > 1 and seeds[-2][1] >= used:
                seeds.pop()
            seeds[-1] = [seeds[-1][0], used]

    def observed(self) -> Observed:
        draws = {kind: [*seeds] for kind, seeds in self._draws.items()}
        return Observed(draws, {question: [*answers] for question, answers in self._offsets.items()})
