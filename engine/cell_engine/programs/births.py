"""How a program's cells come to exist: an actor with its first event, and a workflow with its start.

Each function here takes a turn on the cell's address, where there may be no cell yet. The commit is conditional on
there still being none, so of those who race to make it one wins, and the others decide again.
"""

from cell_engine import keys
from cell_engine.code import machine
from cell_engine.history.fold import record
from cell_engine.inbox import event_at
from cell_engine.lookup import address_for, missing
from cell_engine.programs import versions
from cell_engine.programs.arguments import require_fitting
from cell_engine.programs.versions import Version
from cell_engine.rules.admission import admit, reserve_address
from cell_engine.turn import Turn
from cell_model import freeze, limits, pack
from cell_model import records as r
from cell_model.errors import Conflict, Invalid

START_COMMIT = 1  # A workflow's first event, which is the one that it runs, is admitted right after its birth.


def make_actor(turn: Turn, name: str) -> None:
    """Make the actor that an event is about to be admitted to, or raise `NotFound` if `name` is no actor's."""
    cell = turn.cell
    version = versions.program_named_in(turn.reader, cell.space, name)
    if version is None or version.is_workflow or address_for(keys.tenant_of(cell.address), name) != cell.address:
        raise missing(turn.reader, cell.address)
    _make_cell(turn, version, name)


def start_workflow(turn: Turn, name: str, event: r.Event, is_checked: bool = False) -> bool:
    """Make the workflow PROGRAM/KEY with the event that it is to run, and return whether it is new.

    The turn is on `address_for(tenant, name)`. If the workflow exists, it must have been started with the same value.
    With `is_checked`, the caller has the workflow's code and has checked the value against that.
    """
    cell = turn.cell
    if cell.index >= 0:
        if not cell.is_workflow:
            raise _is_an_actor(name)
        if pack(event_at(turn, START_COMMIT).value) != pack(event.value):
            raise Conflict(f"the workflow {name} was started with another value; a new one needs a new key")
        return False
    version = versions.require_latest(turn.reader, cell.space, name.partition(versions.SEPARATOR)[0])
    if not version.is_workflow:
        raise _is_an_actor(name)
    if version.argument and not is_checked:
        require_fitting(version, event.value)
    _make_cell(turn, version, name)
    if turn.may_guess:
        turn.fetched[keys.nonce(cell.space, event.origin, event.nonce)] = None
    admit(turn, event)
    return True


def _is_an_actor(name: str) -> Invalid:
    return Invalid(f"{name} is an actor, and only a workflow is started. `cell submit` gives it its first event")


def _make_cell(turn: Turn, version: Version, name: str) -> None:
    cell = turn.cell
    name_key = keys.name(cell.space, name)
    if turn.may_guess:  # These rows are seldom there, and the commit is conditional on that.
        turn.fetched |= {name_key: None, keys.PURGED + cell.address: None, keys.IMPORTING + cell.address: None}
    reserve_address(turn, name, "key")
    if (owner := turn.get(name_key)) is not None:
        raise Conflict(f"the name {name!r} belongs to cell {owner.hex()}, which `create` made; choose another key")
    turn.expect[name_key] = None
    cell.up_to_date_if = versions.condition(cell.space, version)
    turn.expect |= cell.up_to_date_if
    code = version.code
    initial = machine(turn, code.program).initial if code.program else None
    birth = r.Birth(
        tenant=keys.tenant_of(cell.address),
        name=name,
        nonce=turn.request,
        source=code.source,
        program=code.program,
        file=code.file,
        state=freeze(initial, cell.chunks, limits.STATE_BYTES, "the initial state"),
        grants=version.grants,
        steps=version.steps,
        forked_from=None,
        version=version.number,
        workflow=version.is_workflow,
    )
    record(turn, birth)
    turn.seal()
    turn.version_checked = True
