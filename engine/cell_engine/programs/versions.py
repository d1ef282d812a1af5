"""A program's versions, as the store keeps them. They are numbered from 1, and never change."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from cell_engine import checks, keys
from cell_engine.head import Code
from cell_engine.port import Reader, rows
from cell_model import Chunks, pack, unpack
from cell_model.errors import Corrupt, Invalid, NotFound
from cell_model.records import Particle, written_by_newer_version

SEPARATOR = "/"  # It stands between the program and the key in a cell's name. A key may hold more of them.


class Version(NamedTuple):
    """It is stored as the values of its fields, so a new field goes last and has a default."""

    program: str
    number: int
    is_workflow: bool
    code: Code  # Its particles are empty if the code is not rune, and so is not in the store.
    grants: dict[str, str]
    steps: int
    keep: int | None  # For how many milliseconds a retired cell is kept. None keeps it for ever.
    migration: Code | None = None
    replaces: int | None = None  # The migration is not this version's own, and stands in for that earlier version's.
    at: int = 0
    is_stand_in: bool = False  # `repair` made it up for one that was lost, whose migration nobody knows.
    argument: str | None = None  # The JSON Schema of a Python workflow's argument, as text.

    @property
    def particles(self) -> list[Particle]:
        """The stored code that it needs."""
        codes = (code for code in (self.code, self.migration) if code)
        return [particle for code in codes for particle in (code.source, code.program) if particle]

    def rows(self, space: bytes) -> dict[bytes, bytes]:
        """The rows that make it its program's latest version."""
        row = pack(self)
        uses = {keys.program_code(space, particle, self.program): b"" for particle in self.particles}
        return {keys.program(space, self.program): row, keys.version(space, self.program, self.number): row, **uses}


@lru_cache(maxsize=1024)  # Each invocation of a program's cell reads the latest version.
def decode(row: bytes) -> Version:
    try:
        fields = unpack(row, Chunks())
        if type(fields) is list and len(fields) > len(Version._fields):
            raise written_by_newer_version("a program's version")
        version = Version(*fields)
        return version._replace(code=Code(*version.code), migration=version.migration and Code(*version.migration))
    except (TypeError, ValueError) as error:
        raise Corrupt("a program's version is malformed") from error


def condition(space: bytes, latest: Version) -> Mapping[bytes, bytes | None]:
    """What a commit expects if it gives a cell grants, so that it cannot slip in behind the withdrawal of an act."""
    return _expecting(keys.program(space, latest.program), pack(latest))


@lru_cache(maxsize=1024)  # Each cell in memory keeps its condition, so they share one copy of the row.
def _expecting(key: bytes, row: bytes) -> Mapping[bytes, bytes | None]:
    return {key: row}


def latest(reader: Reader, space: bytes, program: str) -> Version | None:
    row = reader.get(keys.program(space, program))
    return None if row is None else decode(row)


def require_latest(reader: Reader, space: bytes, program: str) -> Version:
    if (version := latest(reader, space, check_name(program))) is None:
        raise NotFound(f"there is no program {program!r}. `cell programs` shows them all, and `cell deploy` adds one")
    return version


def versions_after(reader: Reader, space: bytes, program: str, number: int) -> Iterator[Version]:
    """The program's versions that are later than `number`, oldest first."""
    return (decode(row) for _, row in rows(reader, keys.versions(space, program), keys.number(number + 1)))


def all_programs(reader: Reader, scope: bytes) -> Iterator[tuple[bytes, Version]]:
    """The space and the latest version of each program, in the spaces that begin with `scope`."""
    for key, row in rows(reader, keys.PROGRAMS + scope):
        yield key[len(keys.PROGRAMS) : key.index(b"\0") + 1], decode(row)


def stored_versions(reader: Reader) -> Iterator[tuple[bytes, Version]]:
    """Every version that a row of either table holds, with its space. A latest one comes twice."""
    for table in (keys.VERSIONS, keys.PROGRAMS):
        for key, row in rows(reader, table):
            yield key[len(table) : key.index(b"\0") + 1], decode(row)


def code_of(reader: Reader, space: bytes, program: str) -> list[Particle]:
    """The particles of all the code that a program has had."""
    found = (key[len(keys.PROGRAM_CODE + space) :] for key, _ in rows(reader, keys.PROGRAM_CODE + space))
    return [tail[: keys.ID_BYTES] for tail in found if tail[keys.ID_BYTES :] == program.encode()]


def check_name(program: object) -> str:
    checked = checks.label(program, "a program's name")
    if SEPARATOR in checked:
        raise Invalid(f"a program's name cannot hold a slash, which stands between it and a key: {checked!r}")
    return checked


def cell_name(program: object, key: object) -> str:
    return checks.label(check_name(program) + SEPARATOR + checks.label(key, "a key"), "a cell's name")


def program_named_in(reader: Reader, space: bytes, name: str) -> Version | None:
    """The latest version of the program, if the name has the form PROGRAM/KEY and there is such a program."""
    program, _, key = name.partition(SEPARATOR)
    return latest(reader, space, program) if key and name.isprintable() else None
