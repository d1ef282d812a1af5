"""Code in a store: sources and lowered programs, shared between a tenant's cells by particle."""

from typing import NamedTuple

from cell_engine import checks, keys
from cell_engine.state import Code
from cell_engine.turn import Turn
from cell_model import digest
from cell_model.records import Particle
from cell_rune import Machine, Program, normalise

MACHINES_KEPT = 256
SOURCES_KEPT = 32

_machines: dict[Particle, Machine] = {}  # by content, so safe to share between stores
_compiled: dict[str, "Compiled"] = {}


class Compiled(NamedTuple):
    code: Code
    source: bytes
    lowered: bytes
    program: Program


def compile_code(source: str, file: str) -> Compiled:
    checks.text(file, "a file's name")
    if (found := _compiled.get(checks.text(source, "the source"))) is None:
        from cell_rune.compiler import compile_source  # lark is slow to import, and most commands never parse

        program = compile_source(source, file)
        text, lowered = normalise(source).encode(), program.encode()
        if len(_compiled) >= SOURCES_KEPT:
            _compiled.clear()
        found = _compiled[source] = Compiled(Code(digest(text), digest(lowered), ""), text, lowered, program)
    return found._replace(code=found.code._replace(file=file[-checks.LABEL_BYTES :]))


def store_code(turn: Turn, particle: Particle, data: bytes) -> None:
    """Either this turn or a purge of the code's last user notices the other, and decides again."""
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


def machine(turn: Turn, program: Particle) -> Machine:
    found = _machines.get(program)
    if found is None:
        if len(_machines) >= MACHINES_KEPT:
            _machines.clear()
        found = _machines[program] = Machine(Program.decode(turn.code(program)))
    return found
