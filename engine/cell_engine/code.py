"""Code in a store: sources and lowered programs, shared between a tenant's cells by particle."""

import posixpath
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from cell_engine import checks, keys
from cell_engine.head import Code, Invocation, Place
from cell_engine.turn import Turn
from cell_model import digest
from cell_model.errors import NotFound
from cell_model.records import Particle
from cell_rune import ImportedFile, Machine, Program, Subject, imported_files, locate

CACHE_BYTES = 32 << 20  # Each of the caches holds about this much.
# The memory that a program takes for each byte of its lowered form, decoded and then as a machine that has run.
PROGRAM_BYTES_PER_BYTE, MACHINE_BYTES_PER_BYTE = 25, 60
ENTRY_BYTES, FILE_BYTES = 4096, 400

Key = TypeVar("Key")
Value = TypeVar("Value")


class Cache(Generic[Key, Value]):
    """A map that drops its oldest entries once their sizes add up to too much. The newest one always stays."""

    def __init__(self) -> None:
        self.size = 0
        self._values: dict[Key, Value] = {}
        self._sizes: deque[tuple[Key, int]] = deque()
        self.get = self._values.get

    def put(self, key: Key, value: Value, size: int) -> None:
        """There is no lock, which a fork could inherit. Two threads that add one key only make it leave early."""
        self._values[key] = value
        self._sizes.append((key, size + ENTRY_BYTES))
        self.size += size + ENTRY_BYTES
        while self.size > CACHE_BYTES and len(self._sizes) > 1:
            oldest, freed = self._sizes.popleft()
            self._values.pop(oldest, None)
            self.size -= freed


class Compiled(NamedTuple):
    code: Code
    source: bytes
    lowered: bytes
    program: Program


# The caches are keyed by content, so all the stores and tenants of a process can share them.
_machines: Cache[Particle, Machine] = Cache()
_compiled: Cache[tuple[str, frozenset[tuple[str, str]]], Compiled] = Cache()
_files: Cache[Particle, list[ImportedFile]] = Cache()


def compile_code(source: str, file: str, imports: Mapping[str, str] | None = None) -> Compiled:
    """`imports` has the text of each file that it may import, by its path from the folder of `file`."""
    checks.text(file, "a file's name")
    texts = {
        posixpath.normpath(checks.text(path, "a path in `imports`")): checks.text(text, "a file in `imports`")
        for path, text in (imports or {}).items()
    }
    key = checks.text(source, "the source"), frozenset(texts.items())
    if (found := _compiled.get(key)) is None:
        from cell_rune.compiler import compile_sources  # lark is slow to import, and most commands never parse.
        from cell_rune.compiler.files import Sources

        sources = Sources(source, file, partial(_given_file, texts))
        program = compile_sources(sources)
        text, lowered = sources.stored.encode(), program.encode()
        found = Compiled(Code(digest(text), digest(lowered), ""), text, lowered, program)
        given = len(source) + sum(len(path) + len(each) for path, each in texts.items())
        _compiled.put(key, found, given + len(text) + PROGRAM_BYTES_PER_BYTE * len(lowered))
    return found._replace(code=found.code._replace(file=file[-checks.LABEL_BYTES :]))


def _given_file(texts: dict[str, str], path: str) -> str:
    if path not in texts:
        raise NotFound(
            f"`imports` has no {path!r}. Give its text there, or in Python give the path of the program as `file`"
        )
    return texts[path]


def file_and_line(turn: Turn, where: Place) -> tuple[str, int]:
    """A place as its author knows it. Records count lines through the stored text, which holds the imports too."""
    files = _files.get(where.source)
    if files is None and (stored := turn.get(keys.CODE + turn.cell.space + where.source)):
        files = imported_files(stored.decode(errors="replace"))
        _files.put(where.source, files, FILE_BYTES * len(files))
    return locate(files or (), where.file, where.line)


def store_code(turn: Turn, particle: Particle, data: bytes) -> None:
    """Store code unless the tenant has it already.

    A purge may be removing the code's last user just now. Each of the two changes expects a row that the other
    writes, so the later one is stale, and decides again.
    """
    place = turn.cell.space + particle
    turn.writes[keys.LAST_CODE_USER + place] = turn.cell.id
    if turn.get(keys.CODE + place) is None:
        turn.writes[keys.CODE + place] = data
    elif keys.CODE + place not in turn.writes:
        turn.expect[keys.CODE + place] = data


def stored_code(turn: Turn, code: Code) -> Compiled:
    lowered = turn.code(code.program)
    return Compiled(code, turn.code(code.source), lowered, Program.decode(lowered))


def install(turn: Turn, compiled: Compiled) -> None:
    store_code(turn, compiled.code.source, compiled.source)
    store_code(turn, compiled.code.program, compiled.lowered)


def subject_of(turn: Turn, current: Invocation) -> Subject:
    cell, event = turn.cell, current.event
    return Subject(cell.state, event.value, cell.hex, event.origin, event.context, turn.now, cell.key)


def machine(turn: Turn, program: Particle) -> Machine:
    found = _machines.get(program)
    if found is None:
        lowered = turn.code(program)
        found = Machine(Program.decode(lowered))
        _machines.put(program, found, MACHINE_BYTES_PER_BYTE * len(lowered))
    return found
