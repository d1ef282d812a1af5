"""The programs that an import or a repair brings, on their way into the one commit that makes everything visible."""

from collections.abc import Callable, Iterable
from itertools import pairwise

from cell_engine import keys
from cell_engine.code import store_code
from cell_engine.port import Change, Reader
from cell_engine.programs import checking, versions
from cell_engine.programs.deploying import scratch_turn
from cell_engine.programs.versions import Version
from cell_engine.rules.terms import require_within_terms
from cell_engine.state import Cell
from cell_model import pack
from cell_model.errors import Conflict, Corrupt
from cell_rune import Program


class StagedPrograms:
    def __init__(self, store: Reader, final: Change, code: Callable[[bytes], bytes], confined: bool) -> None:
        """It adds its rows and conditions to `final`. `code` gives the bytes of a particle."""
        self._store, self._final, self._code, self._confined = store, final, code, confined
        self.added = 0  # How many programs have gained a version.

    def add(self, space: bytes, rows: list[bytes]) -> None:
        """Add the versions of one program that the store lacks. Those that it has must be the same."""
        brought = [checking.check_form(row) for row in rows]
        if not brought or any(_is_out_of_line(*pair) for pair in pairwise(brought)):
            raise Corrupt("a program's versions do not follow each other")
        if self._confined:  # A schema's patterns take time that no step limit bounds, so only the owner brings one.
            brought = [version._replace(argument=None) for version in brought]
        program, key = brought[0].program, keys.program(space, brought[0].program)
        if key in self._final.expect:
            raise Corrupt(f"the program {program!r} is there twice")
        self._final.expect[key] = self._store.get(key)
        here = {version.number: version for version in versions.versions_after(self._store, space, program, 0)}
        for version in brought:
            if version.number in here and not checking.is_same(version, here[version.number]):
                raise Conflict(
                    f"version {version.number} of the program {program!r} is another here than in the bundle. "
                    "Nothing was imported; use a store in which that program has not been deployed"
                )
        if new := [version for version in brought if version.number > max(here, default=0)]:
            self._write(space, new)

    def _write(self, space: bytes, new: list[Version]) -> None:
        for version in new:
            self.keep_code(space, version, version.particles)
            self._final.writes.update(version.rows(space))
        if self._confined:  # A cell never runs on the grants of a version that it passes, but it does on the steps.
            terms = new[-1]._replace(steps=max(version.steps for version in new))
            turn = scratch_turn(self._store, space, terms, {})
            turn.fetched = self._final.writes  # Its code may be among these.
            require_within_terms(turn)
            self._final.expect.update(turn.expect)
        self.added += 1

    def keep_code(self, space: bytes, version: Version, particles: Iterable[bytes]) -> None:
        """Store code as the program's, unless that is done already."""
        turn = scratch_turn(self._store, space, version, {})
        for particle in particles:
            key = keys.program_code(space, particle, version.program)
            if key not in self._final.writes and self._store.get(key) is None:
                if particle in (version.code.program, version.migration and version.migration.program):
                    Program.decode(self._code(particle))
                store_code(turn, particle, self._code(particle))
                turn.writes[key] = b""
        self._final.expect.update(turn.expect)
        self._final.writes.update(turn.writes)

    def adopt(self, cell: Cell, particles: set[bytes], may_be_lost: bool) -> None:
        """See that the program of an imported cell knows its version, and holds the code that its history uses.

        If a repair has lost that version, the cell's own terms stand in for it. It may have had a migration, so the
        cells that have yet to take it are held back.
        """
        assert cell.program
        assert cell.version
        key = keys.program(cell.space, cell.program)
        row = self._final.writes.get(key) or self._store.get(key)
        latest = None if row is None else versions.decode(row)
        if latest is None or latest.number < cell.version:
            if not may_be_lost:
                raise Corrupt(f"version {cell.version} of the program {cell.program!r} is missing")
            latest = _stand_in(cell)
            self._write(cell.space, [latest])
        if latest.is_workflow != cell.is_workflow:
            raise Corrupt(f"cell {cell.hex} is not of the kind that its program is")
        self.keep_code(cell.space, latest, particles)


def _is_out_of_line(earlier: Version, later: Version) -> bool:
    is_same_program = (earlier.program, earlier.is_workflow) == (later.program, later.is_workflow)
    return not is_same_program or earlier.number >= later.number


def _stand_in(cell: Cell) -> Version:
    return Version(
        program=cell.program or "",
        number=cell.version or 0,
        is_workflow=cell.is_workflow,
        code=cell.code,
        grants=cell.grants,
        steps=cell.steps,
        keep=None,
        at=cell.changed_at,
        is_stand_in=True,
    )


def salvageable(found: Reader, code: dict[bytes, bytes]) -> dict[tuple[bytes, str], list[bytes]]:
    """The rows of the versions that a damaged store still has with their code, by space and program, oldest first."""
    kept: dict[tuple[bytes, str], dict[int, bytes]] = {}
    for space, version in versions.stored_versions(found):
        if all(particle in code for particle in version.particles):
            kept.setdefault((space, version.program), {})[version.number] = pack(version)
    return {place: [by_number[number] for number in sorted(by_number)] for place, by_number in kept.items()}
