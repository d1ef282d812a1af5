"""`upgrade --dry-run`: how past events would have gone on new code.

Each event starts from the state that it really had, and its acts get the answers that they really got. So one
difference does not spill into the next event, and nothing is carried out.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from cell_engine.acts import EMIT, SEND
from cell_engine.history.chain import sound_commits
from cell_engine.history.matching import describe
from cell_engine.history.playing import question_of
from cell_engine.history.reading import describe_change
from cell_engine.history.recording import Recording
from cell_engine.history.replay import Replayed, recordings, replay
from cell_engine.rules.upgrading import compile_migration, migrate
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import Noun, diff, pack, plain
from cell_model import records as r
from cell_model.errors import Faulted, Limit
from cell_rune import Done, Fault, Machine, Program, Suspended

MOST_LISTED = 100
MOST_CHANGES = 20
PROGRESS_COMMITS = 1024

Difference = dict[str, Noun]


class Migration(NamedTuple):
    """A migration, ready to run."""

    machine: Machine
    source: str
    steps: int


class Findings(NamedTuple):
    events: int
    different: int
    listed: list[Difference]


def rehearse(turn: Turn, program: Program, migration: str | None, progress: Callable[[int], None]) -> dict[str, Noun]:
    """Replay a cell's events on `program`, and report those that would have gone differently."""
    cell = turn.cell
    migrations = (
        [] if migration is None else [Migration(Machine(compile_migration(migration).program), migration, cell.steps)]
    )
    events, different, listed = differences(turn, Machine(program), migrations, cell.steps, progress)
    return {
        "cell": cell.hex,
        "dry_run": True,
        "blocked": migration is not None and cell.live is not None,
        "events": events,
        "different": different,
        "differences": listed,
        "ungranted": [act for act in program.acts if not cell.is_granted(act)],
        "state": plain(migrated(turn, migrations, cell.state)),
    }


def migrated(turn: Turn, migrations: list[Migration], state: Noun) -> Noun:
    for each in migrations:
        state = migrate(turn, each.machine, each.source, state, each.steps)
    return state


def differences(
    turn: Turn, machine: Machine, migrations: list[Migration], steps: int, progress: Callable[[int], None]
) -> Findings:
    """Replay a cell's events on `machine`, each from the state that the migrations make of the one that it had."""
    cell, reshaped = turn.cell, partial(migrated, turn, migrations)
    events, different = 0, 0
    listed: list[Difference] = []
    past = Turn(Cell(cell.address, turn.reader), turn.reader, 0)
    past.cell.chunks = cell.chunks
    for recording in recordings(past, _commits(turn, progress)):
        if isinstance(recording, r.Upgrade):
            if recording.migration_program:  # The states before an earlier migration have another shape.
                events, different, listed = 0, 0, []
            continue
        ending = recording.ending
        if ending is None or isinstance(ending, r.Cancel) or (isinstance(ending, r.Fault) and ending.line is None):
            continue  # The code had no part in how it ended.
        events += 1
        try:
            replayed = replay(machine, recording, reshaped(recording.subject.mem), steps, cell.chunks)
            difference = _compare(recording, ending, replayed, reshaped)
        except (Faulted, Limit) as error:
            difference = _differs("migration", None, str(error))
        different += difference is not None
        if difference and len(listed) < MOST_LISTED:
            listed.append({"index": recording.admitted, "event": recording.event.hex(), **plain(difference)})
        cell.chunks.fresh.clear()
    return Findings(events, different, listed)


def _commits(turn: Turn, progress: Callable[[int], None]) -> Iterator[bytes]:
    for count, data in enumerate(sound_commits(turn.reader, turn.cell), 1):
        yield data
        if count % PROGRESS_COMMITS == 0:
            progress(PROGRESS_COMMITS)


def _compare(
    recording: Recording, ending: r.Result | r.Fault, replayed: Replayed, migrated: Callable[[Noun], Noun]
) -> Difference | None:
    """The first way in which the replay differs from the recording."""
    stop, unasked = replayed.stop, describe(replayed.unasked[0]) if replayed.unasked else None
    if isinstance(stop, Suspended):
        reached_the_denial = unasked is None and stop.act == recording.denied
        return None if reached_the_denial else _differs("act", unasked, describe(question_of(stop)))

    fault = None if isinstance(stop, Done) else stop.reason if isinstance(stop, Fault) else "the step limit is spent"
    if isinstance(ending, r.Fault):
        both_hit_a_limit = not isinstance(stop, Done | Fault) and ending.code == "limit"
        return None if fault == ending.reason or both_hit_a_limit else _differs("fault", ending.reason, fault)
    if not isinstance(stop, Done):
        return _differs("fault", None, fault)
    if unasked:
        return _differs("act", unasked, None)

    if pack(state := migrated(ending.state)) != pack(stop.state):
        changes = islice(diff(state, stop.state), MOST_CHANGES)
        return {"what": "state", "changes": list(map(describe_change, changes))}
    sent = [[*send, delay] for send, delay in zip(recording.script.sent, recording.delays, strict=True)]
    for what, recorded, made in (
        (EMIT, recording.script.emitted, stop.emitted),
        (SEND, sent, [list(send) for send in stop.sends]),
        ("reply", ending.reply, stop.reply),
    ):
        if pack(recorded) != pack(made):
            return _differs(what, recorded, made)
    return None


def _differs(what: str, recorded: Noun, replayed: Noun) -> Difference:
    return {"what": what, "recorded": recorded, "replayed": replayed}
