"""Commands that make a cell. Its address is not known until its id has been worked out."""

from cell.core.registry import Call
from cell.core.request import Reply
from cell_engine import checks, grants, keys, views
from cell_engine.admission import create_cell
from cell_engine.code import Compiled, compile_code, stored_code
from cell_engine.commands import Report, Transition
from cell_engine.history import reading
from cell_engine.turn import Turn
from cell_model import Chunks, Noun, freeze, limits
from cell_model import records as r


def create(
    call: Call,
    source: str,
    file: str,
    values: list[Noun],
    allow: list[str],
    ask: list[str],
    steps: int | None,
    name: str | None,
    nonce: str | None,
) -> Reply:
    """`values` holds the initial state, or nothing if the source's own is to be used."""
    compiled = compile_code(source, file)
    state = freeze(values[0] if values else compiled.program.initial, Chunks(), limits.STATE_BYTES, "the initial state")
    limit = limits.DEFAULT_STEPS if steps is None else checks.count(steps, "the step limit", 1)
    name, nonce = naming(call, name, nonce)
    birth = r.Birth(call.request.tenant, name, nonce, *compiled.code, state, grants.table(allow, ask), limit, None)
    return bear(call, birth, compiled)


def fork(call: Call, at: int | None, name: str | None, nonce: str | None) -> Reply:
    """A grant that has been revoked or tightened since `at` does not come back."""
    now = call.core.read(call.core.find(call.request))
    then = now.cell if at is None else reading.at(now, at).cell
    modes = {act: (mode, now.cell.grants.get(act)) for act, mode in then.grants.items()}
    kept = {act: "ask" if "ask" in both else "allow" for act, both in modes.items() if all(both)}
    name, nonce = naming(call, name, nonce)
    birth = r.Birth(call.request.tenant, name, nonce, *then.code, then.state, kept, then.steps, then.commit)
    return bear(call, birth, stored_code(now, then.code))


def naming(call: Call, name: str | None, nonce: str | None) -> tuple[str | None, str]:
    if name is not None:
        checks.name(name)
    return name, checks.nonce(nonce) if nonce is not None else name or call.request.id


def bear(call: Call, birth: r.Birth, compiled: Compiled) -> Reply:
    def decide(turn: Turn) -> Report:
        created = turn.cell.stored is None
        address = create_cell(turn, birth, compiled)
        mine = address == turn.cell.address
        if call.vet and mine:
            call.vet(turn)

        def report(turn: Turn) -> Reply:
            shown = turn if mine else call.core.read(address)
            ungranted = [act for act in compiled.program.acts if act not in shown.cell.grants]
            return views.view(shown) | {"created": created and mine, "ungranted": ungranted}

        return report

    address = keys.space(birth.tenant) + r.cell_id(birth)
    return call.core.act(
        call.request._replace(arguments={}), address, Transition(decide, False, False), may_be_new=True
    )
