"""Adding a version to a program. It reads and writes no cell, so it costs the same however many there are."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from cell_engine import keys
from cell_engine.code import store_code
from cell_engine.head import Code
from cell_engine.port import Change, Reader, Stale, Store
from cell_engine.programs import versions
from cell_engine.programs.versions import Version
from cell_engine.rules.terms import require_within_terms
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import digest, limits
from cell_model.errors import Conflict, Invalid

FOREVER = "forever"
UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


class Proposal(NamedTuple):
    """What a deploy asks for. A term that is None carries over from the latest version."""

    program: str
    is_workflow: bool
    code: Code
    contents: dict[bytes, bytes]  # The bytes of the code and of the migration, by particle.
    grants: dict[str, str] | None = None
    steps: int | None = None
    keep: str | None = None
    migration: Code | None = None
    replaces: int | None = None
    argument: str | None = None  # The JSON Schema of a Python workflow's argument does not carry over.


class Deployment(NamedTuple):
    version: Version
    is_new: bool


def deploy(store: Store, space: bytes, proposal: Proposal, now: int, confined: bool) -> Deployment:
    """A `confined` caller is held to its tenant's terms."""

    def propose(latest: Version | None) -> Version:
        return next_version(store, space, latest, proposal, now)

    return _add_version(store, space, proposal.program, propose, proposal.contents, confined)


def withdraw_acts(store: Store, space: bytes, acts: set[str], now: int) -> None:
    """Give each program that grants one of these acts a version that does not, so that no new cell gets it."""

    def without_acts(latest: Version | None) -> Version:
        assert latest
        grants = {act: mode for act, mode in latest.grants.items() if act not in acts}
        if grants == latest.grants:
            return latest
        return latest._replace(
            number=latest.number + 1, grants=grants, migration=None, replaces=None, at=now, is_stand_in=False
        )

    for _, version in versions.all_programs(store, space):
        _add_version(store, space, version.program, without_acts, {}, confined=False)


def _add_version(
    store: Store,
    space: bytes,
    program: str,
    propose: Callable[[Version | None], Version],
    contents: dict[bytes, bytes],
    confined: bool,
) -> Deployment:
    while True:
        row = store.get(keys.program(space, program))
        latest = None if row is None else versions.decode(row)
        version = propose(latest)
        if version is latest:
            return Deployment(version, is_new=False)
        turn = scratch_turn(store, space, version, contents)
        if confined:
            require_within_terms(turn)
        turn.fetched = {}  # What matters from here on is which of the code the store has.
        for particle in contents.keys() & version.particles:
            store_code(turn, particle, contents[particle])
        with suppress(Stale):
            store.commit(Change({**turn.expect, keys.program(space, program): row}, turn.writes | version.rows(space)))
            return Deployment(version, is_new=True)


def scratch_turn(reader: Reader, space: bytes, version: Version, contents: dict[bytes, bytes]) -> Turn:
    """A turn on a cell that has the version's terms and is never stored, so that the rules for cells serve here too."""
    cell = Cell(space + digest(version.program.encode()), reader)
    cell.code, cell.grants, cell.steps = version.code, version.grants, version.steps
    turn = Turn(cell, reader, 0)
    turn.fetched = {keys.CODE + space + particle: data for particle, data in contents.items()}
    return turn


def next_version(reader: Reader, space: bytes, latest: Version | None, proposal: Proposal, now: int) -> Version:
    """The version that a proposal makes, or `latest` itself if it changes nothing."""
    program, migration = proposal.program, proposal.migration
    if migration and proposal.is_workflow:
        raise Invalid("a workflow has no state between invocations, so there is nothing to migrate")
    if latest and latest.is_workflow != proposal.is_workflow:
        kind = "a workflow" if latest.is_workflow else "an actor"
        raise Conflict(f"the program {program!r} is deployed as {kind}, and must stay one; choose another name")
    if proposal.replaces is not None:
        _require_replaceable(reader, space, latest, proposal, proposal.replaces)
    if latest and migration and _came_with_this_source(reader, space, latest, proposal, migration):
        migration = None
    version = Version(
        program=program,
        number=latest.number + 1 if latest else 1,
        is_workflow=proposal.is_workflow,
        code=proposal.code,
        grants=proposal.grants if proposal.grants is not None else latest.grants if latest else {},
        steps=proposal.steps or (latest.steps if latest else limits.DEFAULT_STEPS),
        keep=duration_ms(proposal.keep) if proposal.keep is not None else latest.keep if latest else None,
        migration=migration,
        replaces=proposal.replaces if migration else None,
        at=now,
        argument=proposal.argument,
    )
    return latest if latest and not migration and _terms(version) == _terms(latest) else version


def _terms(version: Version) -> tuple[object, ...]:
    """The name of the file is not among them, since one application may be installed in several places."""
    return version.code.source, version.code.program, version.grants, version.steps, version.keep, version.argument


def _came_with_this_source(reader: Reader, space: bytes, latest: Version, proposal: Proposal, migration: Code) -> bool:
    """Whether the migration has been deployed since the source last changed, and so must not be applied again."""
    for number in range(latest.number, 0, -1):
        row = reader.get(keys.version(space, latest.program, number))
        if row is None or (version := versions.decode(row)).code.source != proposal.code.source:
            break
        if version.migration and (version.migration.source, version.replaces) == (migration.source, proposal.replaces):
            return True
    return False


def _require_replaceable(reader: Reader, space: bytes, latest: Version | None, proposal: Proposal, number: int) -> None:
    if proposal.migration is None:
        raise Invalid("`replaces` needs a migration, which takes the place of that version's")
    row = reader.get(keys.version(space, proposal.program, number))
    replaced = None if row is None else versions.decode(row)
    is_lost = replaced.is_stand_in if replaced else latest is not None and number < latest.number
    if not (is_lost or (replaced and replaced.migration and replaced.replaces is None)):
        raise Invalid(
            f"the program {proposal.program!r} has no version {number} with a migration of its own. "
            f"`cell programs {proposal.program}` shows its versions"
        )


def duration_ms(text: str) -> int | None:
    if text == FOREVER:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,6})([smhdw])", text)):
        raise Invalid(f"{text!r} is not a duration; write one as 90s, 15m, 12h, 30d or 2w, or `{FOREVER}`")
    return int(found[1]) * UNIT_MS[found[2]]


def duration_text(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    unit = next((unit for unit in "dhm" if milliseconds % UNIT_MS[unit] == 0), "s")
    return f"{milliseconds // UNIT_MS[unit]}{unit}"
