"""Checks on programs' rows, for `verify`, and for the versions that `import` and `repair` bring."""

from cell_engine import checks, keys
from cell_engine.port import Reader, rows
from cell_engine.programs import versions
from cell_engine.programs.versions import Version
from cell_engine.state import Cell
from cell_model import digest, pack
from cell_model import records as r
from cell_model.errors import Corrupt, Invalid, Limit


def check_form(row: bytes) -> Version:
    """Decode a version that may have come from anyone."""
    version = versions.decode(row)
    try:
        versions.check_name(version.program)
        for number in (version.number, version.steps, 1 if version.replaces is None else version.replaces):
            checks.count(number, "a number", 1)
        for number in (version.at, 0 if version.keep is None else version.keep):
            checks.count(number, "a time")
        codes = [version.code] if version.migration is None else [version.code, version.migration]
        is_sound = (
            type(version.is_workflow) is type(version.is_stand_in) is bool
            and isinstance(version.argument, str | None)
            and all(checks.act(act) and mode in ("allow", "ask") for act, mode in version.grants.items())
            and all((type(code.source), type(code.program), type(code.file)) == (bytes, bytes, str) for code in codes)
            and all(len(particle) == keys.ID_BYTES for particle in version.particles)
        )
    except (Invalid, Limit, AttributeError):
        is_sound = False
    if not is_sound or pack(version) != row:
        raise Corrupt("a program's version is not one that cell makes")
    return version


def is_same(version: Version, other: Version) -> bool:
    """Whether two stores mean the same by a version. They may have deployed it at other times, from other files."""
    return _essence(version) == _essence(other)


def _essence(version: Version) -> bytes:
    return pack(version._replace(code=version.code._replace(file=""), at=0, argument=None))


def check_taken(reader: Reader, cell: Cell, fact: r.Birth | r.Upgrade) -> None:
    """The code that a cell took as a version must be that version's, unless `repair` could not save the version."""
    program = (fact.name or "").partition(versions.SEPARATOR)[0] if isinstance(fact, r.Birth) else cell.program
    row = reader.get(keys.version(cell.space, program or "", fact.version or 0))
    code = None if row is None else versions.decode(row).code
    if code and (code.source, code.program) != (fact.source, fact.program):
        raise Corrupt(f"its code is not that of version {fact.version} of the program {program!r}")


def verify_programs(reader: Reader, scope: bytes) -> None:
    """Each version is sound and has its code, and each program's latest version is its last."""
    last: dict[bytes, bytes] = {}
    for key, row in rows(reader, keys.VERSIONS + scope):
        space, version = key[len(keys.VERSIONS) : key.index(b"\0") + 1], check_form(row)
        what = f"version {version.number} of the program {version.program!r}"
        if key != keys.version(space, version.program, version.number):
            raise Corrupt(f"{what} is stored in another's place")
        for particle in version.particles:
            is_kept = reader.get(keys.program_code(space, particle, version.program)) is not None
            if not is_kept or digest(reader.get(keys.CODE + space + particle) or b"") != particle:
                raise Corrupt(f"the code of {what} is missing or damaged")
        last[keys.program(space, version.program)] = row
    latest = dict(rows(reader, keys.PROGRAMS + scope))
    for key in last.keys() | latest.keys():
        if last.get(key) != latest.get(key):
            name = key.partition(b"\0")[2].decode(errors="replace")
            raise Corrupt(f"the latest version of the program {name!r} is not the last of its versions")
