"""Bugs, fixes and redrives, at any moment: no effect or emit happens twice, and no event is lost or applied twice."""

from collections import Counter
from contextlib import suppress
from unittest.mock import patch

import cell
from cell_engine.rules import redriving
from simulation.features.effects import any_taker, report
from simulation.registry import move, on, plant
from simulation.world import follow_next

# Each version has its bug at one of these steps, or at none.
STEPS = ['host([event, "first"]); emit(event);', 'sleep(300); host.all([[event, "second"], [event, uuid()]]);', ""]
PROGRAMS = {"parcels": "initial []; BODY push(~mem, event)", "parcel": "workflow; BODY [event]"}


class Patients(dict):
    """The events that were acknowledged, by the id of their cell."""


def source_of(program, broken_after):
    steps = (step + " event.tpyo;" * (number == broken_after) for number, step in enumerate(STEPS))
    return PROGRAMS[program].replace("BODY", " ".join(steps))


def deploy(world, chance, program, broken_after):
    source = source_of(program, broken_after)
    world.ask(chance, "deploy", None, source=source, name=program, allow=["host", "emit", "sleep"])


@move(0.5, rival=True)
def mend_or_break(world, chance):
    deploy(world, chance, chance.choice([*PROGRAMS]), chance.choice([0, 1, None, None]))


@move(0.6)
def submit_to_a_buggy_program(world, chance):
    patients, event, program = world.notes(Patients), chance.randbytes(6).hex(), chance.choice([*PROGRAMS])
    if not patients or chance.random() < 0.3:
        deploy(world, chance, program, chance.randrange(2))
    if program == "parcel":
        reply = world.ask(chance, "start", None, program=program, key=event, value=event)
    else:
        reply = world.ask(chance, "submit", f"{program}/{chance.randrange(2)}", value=event)
    if reply:
        patients.setdefault(reply.answer.cell, []).append(event)
        world.ask(chance, "claim", reply.answer.cell, any_taker(chance))


@move(1, rival=True)
def redrive(world, chance):
    if patients := world.notes(Patients):
        how = {"loose": chance.random() < 0.2, "live": chance.random() < 0.2}
        reply = world.ask(
            chance, "redrive", chance.choice([*patients]), chance.choice([None, any_taker(chance)]), **how
        )
        world.seen["redrive"] += len(reply.answer.redriven) if reply else 0


@on("at rest")
def check_that_a_fix_mends_everything(world, handles):
    node = cell.testing.Node(store=world.store, now=world.now)
    for program in PROGRAMS:
        node.deploy(source_of(program, None), name=program, allow=["host", "emit", "sleep"])
    for id, events in world.notes(Patients).items():
        handle = node.cell(id)
        for _ in range(500):
            node.advance(1000)
            with suppress(cell.Faulted):
                if not (follow_next(handle) or handle.redrive().redriven):
                    break
        records = [record for commit in handle.history(limit=4096).history for record in commit.records]
        asked = {record.id: str(record.arguments) for record in records if record.kind == "operation"}
        done = Counter(asked[record.operation] for record in records if record.kind == "outcome" and record.attempt)
        done.update(record.value for record in records if record.kind == "emit")
        assert set(done.values()) <= {1}, "a redrive repeated an effect"
        view = handle.inspect()
        if view.ending == "failed":
            assert not done, "a workflow that failed after an effect was not listed"
        else:
            applied = Counter(view.state)
            assert set(applied.values()) == {1} and set(events) <= set(applied), "an event was not applied just once"
        assert id not in [row.cell for row in node.faults()], "a mended event is still listed"


def forgetting(turn, recording, script_to_go_on_from=redriving._script_to_go_on_from):
    script = script_to_go_on_from(turn, recording)
    return script._replace(waits=[], emitted=[])


plant(
    "forget what happened in a redrive",
    patch.object(redriving, "_script_to_go_on_from", forgetting),
    "repeated an effect|after an effect",
    [submit_to_a_buggy_program, redrive, report],
)
