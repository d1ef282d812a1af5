"""The rules for a history that `import` or `repair` brings: nothing in it is trusted, and no copy repeats an effect."""

from collections.abc import Iterator
from types import UnionType
from typing import Any, get_args, get_origin

from cell_engine import checks, keys
from cell_engine.acts import act_named
from cell_engine.head import COPIED, LIFECYCLES, PAUSE_CAUSES, PAUSING, REQUESTED
from cell_engine.history import reading
from cell_engine.history.chain import blaming
from cell_engine.history.fold import record
from cell_engine.history.fold_faults import FAULT_CAUSES, entries_at
from cell_engine.history.matching import Script
from cell_engine.history.verify import check_field
from cell_engine.outbox import REQUEST, Message
from cell_engine.programs import versions
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import limits, plain, unpack
from cell_model import records as r
from cell_model.errors import Corrupt

MODES = ("allow", "ask")
PLAIN = (type(None), bool)
DAY_SECONDS = 86_400  # No time zone is this far from UTC.


def adopt_commit(turn: Turn, data: bytes, proven: set[bytes]) -> r.Commit:
    """Check the next commit of a foreign history, and fold it. No rune runs: `verify` is there for that."""
    cell = turn.cell
    with blaming(turn):
        commit = r.decode_commit(data, cell.chunks)
        if r.encode_commit(*commit) != data or type(commit.at) is not int or commit.at < 0:
            raise Corrupt("it is not in canonical form")
        for position, fact in enumerate(commit.records):
            _check_fields(fact, proven)
            begins_history, must_begin_commit = commit.number == position == 0, type(fact) in (r.Event, r.Redrive)
            if (type(fact) is r.Birth) != begins_history or (must_begin_commit and position):
                raise Corrupt("a record is out of its place")
            if not _is_sound(turn, fact):
                raise Corrupt(f"its {r.TAGS[type(fact)]} record is not one that cell makes")
        reading.refold(turn, commit, data)
    return commit


def code_named_in(commit: r.Commit) -> Iterator[r.Particle]:
    for fact in commit.records:
        if isinstance(fact, r.Birth | r.Upgrade):
            yield from filter(None, (fact.source, fact.program))
        if isinstance(fact, r.Upgrade):
            yield from filter(None, (fact.migration_source, fact.migration_program))


def _check_fields(fact: r.Record, proven: set[bytes]) -> None:
    is_python = isinstance(fact, r.Birth | r.Upgrade) and fact.version and fact.source == fact.program == b""
    # Python code is not stored, so there its two particles are empty.
    checked = fact._replace(source=bytes(keys.ID_BYTES), program=bytes(keys.ID_BYTES)) if is_python else fact  # type: ignore[call-arg]
    for value, expected in zip(checked, _FIELD_TYPES[type(fact)], strict=True):
        if expected is None:
            if type(value) not in PLAIN and not (type(value) is int and abs(value) < limits.INTEGER_BOUND):
                check_field(value, proven)
        elif type(value) not in expected or (type(value) is bytes and len(value) != keys.ID_BYTES):
            raise Corrupt(f"a field of its {r.TAGS[type(fact)]} record has the wrong type")
        elif type(value) is int and not 0 <= value < 1 << 63:
            raise Corrupt(f"a number in its {r.TAGS[type(fact)]} record is out of range")


def _allowed(annotation: Any) -> tuple[type, ...] | None:
    """The types that a field with this annotation may have, or None if it may be any noun."""
    options = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    return None if annotation is Any else tuple(get_origin(option) or option for option in options)


_FIELD_TYPES = {kind: [_allowed(field) for field in kind.__annotations__.values()] for kind in r.TAGS}


def _is_sound(turn: Turn, fact: r.Record) -> bool:
    """Whether a record has what later commands rely on, where the fold itself would accept anything."""
    cell = turn.cell
    match fact:
        case r.Birth():
            return _is_sound_birth(cell, fact)
        case r.Upgrade():
            is_next = fact.version == (cell.version and cell.version + 1)
            return is_next and (fact.version is None or bool(fact.steps)) and _are_grants(fact.grants or {})
        case r.MigrationFault():
            return fact.version - 1 == cell.version
        case r.Grant():
            return bool(checks.act(fact.act)) and fact.mode in (*MODES, None)
        case r.Operation():
            return _is_sound_operation(fact)
        case r.Observation():
            offsets = plain(fact.offsets)
            if type(offsets) is not dict or not all(type(count) is int for count in fact.drawn.values()):
                return False
            return all(each is None or (type(each) is int and abs(each) < DAY_SECONDS) for each in offsets.values())
        case r.Join():
            return cell.is_workflow
        case r.Lifecycle():
            is_known = fact.lifecycle in LIFECYCLES or (fact.lifecycle == PAUSING and cell.lifecycle == "active")
            return is_known and fact.cause in (*PAUSE_CAUSES, None)
        case r.Fault():
            is_known = fact.code in ("faulted", "denied", "limit") and fact.cause in (*FAULT_CAUSES, None)
            return is_known and (fact.line is None) == (fact.column is None)
        case r.Round():
            are_ids = all(type(id) is bytes for id in fact.answers + fact.withdrawn)
            return cell.goes_in_rounds and are_ids and all(type(name) is str for name in fact.patches)
        case r.Checkpoint():
            return not cell.goes_in_rounds
        case r.Redrive():
            return fact.admitted <= cell.index and bool(Script.from_noun(fact.script))
        case r.Dismissal():
            commits = fact.commits or []
            return len(set(commits)) == len(commits) and all(entries_at(turn, fact.event or b"", at) for at in commits)
    return True


def _are_grants(grants: dict[str, str]) -> bool:
    return all(checks.act(act) and mode in MODES for act, mode in grants.items())


def _is_sound_birth(cell: Cell, birth: r.Birth) -> bool:
    if r.cell_id(birth) != cell.id or keys.space(birth.tenant) != cell.space or not _are_grants(birth.grants):
        return False
    if birth.name is not None:
        checks.name(birth.name)
    if birth.version is None and not birth.workflow:
        return True
    program, _, key = (birth.name or "").partition(versions.SEPARATOR)
    return bool(birth.version and versions.cell_name(program, key))


def _is_sound_operation(operation: r.Operation) -> bool:
    act = act_named(operation.act)
    if not act.served_by_runtime:
        checks.act(operation.act)
    if act.is_timer and operation.deadline is None:
        return False
    if operation.window is not None and not (act.starts_target and operation.window > 0):
        return False
    patterns = plain(operation.arguments) if act.reads_inbox else None
    return patterns is None or (type(patterns) is list and all(type(pattern) is dict for pattern in patterns))


def quarantine(turn: Turn, how: str, always: bool = False) -> bool:
    """Pause a copy that has work in flight, since the original may have done that work, and return whether it has.

    Each operation that an adapter could take is given an attempt without a result, so a person has to settle it.
    """
    cell = turn.cell
    if not (always or cell.current or _has_message_for_anyone(turn)):
        return False
    for operation in list(cell.open.values()):
        attempt = operation.unsettled
        if attempt is None and not operation.act.served_by_runtime:
            record(turn, r.Attempt(operation.id, operation.tried + 1, how, turn.request, None))
        elif attempt and not cell.held and (attempt.doubt is None or attempt.backoff is not None or attempt.inquiry):
            record(turn, r.Doubt(operation.id, attempt.id, f"it was under way when the cell came by {how}", final=True))
    if not cell.held:
        lifecycle = "retired" if cell.lifecycle == "retired" else "paused"
        why = "may have lost its latest commits" if always else "has work in flight, which the original may have done"
        was_paused = cell.lifecycle == "paused" or cell.pausing
        reason = f"{'it was paused already,' if was_paused else 'it'} came by {how} and {why}"
        cause = REQUESTED if was_paused else COPIED
        record(turn, r.Lifecycle(lifecycle, reason, held=True, after=cell.commit, cause=cause))
    return True


def _has_message_for_anyone(turn: Turn) -> bool:
    """A retired cell's messages to itself, such as a deadline that it no longer needs, can never run."""
    cell, outbox = turn.cell, turn.outbox_keys()
    if cell.lifecycle != "retired":
        return bool(outbox)
    waiting = (Message(*unpack(turn.need(key, "a message"), cell.chunks)) for key in outbox)
    return any(message.kind != REQUEST and message.target not in (cell.hex, cell.name) for message in waiting)
