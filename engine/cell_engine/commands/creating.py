"""Commands that make a cell. Its address is not known until its id has been worked out."""

from dataclasses import field
from typing import Annotated, Any

from cell_engine import checks, keys
from cell_engine.code import Compiled, stored_code
from cell_engine.commands.base import (
    CellCommand,
    CommitIndex,
    Holder,
    Nonce,
    Request,
    Stored,
    Transition,
    find_target,
)
from cell_engine.commands.control import Imports, Source
from cell_engine.history import reading
from cell_engine.rules import grants
from cell_engine.rules.admission import create_cell
from cell_engine.rules.upgrading import compile_standalone
from cell_engine.turn import Turn, load
from cell_engine.values import freeze_given
from cell_engine.views import View, view_fields
from cell_model import Chunks, Noun, limits
from cell_model import records as r
from cell_model.errors import Invalid

INITIAL_STATE = "the initial state"


class CreatedView(View):
    """A cell after `create` or `fork`, with the acts that its code uses and lacks."""

    created: bool
    ungranted: list[str]


class Create(CellCommand[CreatedView], name="create"):
    """Make a cell. With a name or a nonce, the same request gives the same cell again."""

    role = "admin"

    source: Source
    file: str = "<source>"
    # This holds the initial state, or nothing if the source's own is to be used. Null is a state like any other.
    initial: Annotated[list[Noun], Stored(INITIAL_STATE, limits.STATE_BYTES, many=True)] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    ask: list[str] = field(default_factory=list)
    steps: int | None = None
    name: str | None = None
    nonce: Nonce = None
    imports: Imports = None

    def prepare(self, holder: Holder, request: Request) -> tuple[bytes, Transition[CreatedView, Any]]:
        compiled = compile_standalone(self.source, self.file, self.imports)
        given = self.initial[0] if self.initial else compiled.program.initial
        birth = r.Birth(
            tenant=request.tenant,
            name=self.name,
            nonce=_nonce_of(request, self.name, self.nonce),
            source=compiled.code.source,
            program=compiled.code.program,
            file=compiled.code.file,
            state=freeze_given(given, Chunks(), limits.STATE_BYTES, INITIAL_STATE),
            grants=grants.table(self.allow, self.ask),
            steps=limits.DEFAULT_STEPS if self.steps is None else checks.count(self.steps, "the step limit", 1),
            forked_from=None,
        )
        return _address_of(birth), _Birth(birth, compiled)


class Fork(CellCommand[CreatedView], name="fork"):
    """Make a new cell from this one's code, grants and state. No work comes along."""

    role = "admin"
    route = "POST /cells/{cell}/fork"

    at: CommitIndex = None
    name: str | None = None
    nonce: Nonce = None

    def prepare(self, holder: Holder, request: Request) -> tuple[bytes, Transition[CreatedView, Any]]:
        now = holder.read(find_target(holder.store, request))
        if now.cell.is_workflow:
            raise Invalid(f"{now.cell.name} is a workflow, which cannot be forked; start another under a new key")
        then = now.cell if self.at is None else reading.at(now, self.at).cell
        if not then.code.program:
            raise Invalid(f"{now.cell.name} is written in Python and has no code of its own, so it cannot be forked")
        birth = r.Birth(
            tenant=request.tenant,
            name=self.name,
            nonce=_nonce_of(request, self.name, self.nonce),
            source=then.code.source,
            program=then.code.program,
            file=then.code.file,
            state=then.state,
            grants=_still_granted(then.grants, now.cell.grants),
            steps=then.steps,
            forked_from=then.commit,
        )
        return _address_of(birth), _Birth(birth, stored_code(now, then.code))


def _still_granted(then: dict[str, str], now: dict[str, str]) -> dict[str, str]:
    """A grant that has been revoked or tightened since does not come back."""
    return {act: "ask" if "ask" in (mode, now[act]) else "allow" for act, mode in then.items() if act in now}


def _nonce_of(request: Request, name: str | None, nonce: str | None) -> str:
    if name is not None:
        checks.name(name)
    return checks.nonce(nonce) if nonce is not None else name or request.id


def _address_of(birth: r.Birth) -> bytes:
    return keys.space(birth.tenant) + r.cell_id(birth)


class _Birth(Transition[CreatedView, bytes]):
    """Make the cell unless it exists. The decision is its address, which is another if that cell has its name."""

    creates = grants = True

    birth: r.Birth
    compiled: Compiled

    def decide(self, turn: Turn) -> bytes:
        return create_cell(turn, self.birth, self.compiled)

    def report(self, turn: Turn, decision: bytes) -> CreatedView:
        is_own = decision == turn.cell.address
        shown = turn if is_own else Turn(load(decision, turn.reader), turn.reader, turn.now)
        return CreatedView(
            **view_fields(shown),
            created=is_own and turn.cell.stored is None,
            ungranted=[act for act in self.compiled.program.acts if act not in shown.cell.grants],
        )
