"""Deploys, at any moment: one cell for each key, each event once, and each migration once and in order."""

from collections import Counter
from contextlib import suppress
from unittest.mock import patch

import cell
from cell_engine.programs import migrating
from cell_engine.rules import invocation
from simulation.features.effects import any_taker
from simulation.registry import move, on, plant

# The state lists the events, and the tag of each migration. An event is noted with the tag of the code that ran it.
ACTOR = "initial []; if event.slow { host(event.id); } push(~mem, {id: event.id, on: TAG})"
MIGRATION = "push(~mem, {migration: TAG})"
WORKFLOW = "workflow; host(event); [~key, event, TAG]"
KEYS = ("a", "b/c", "d")


class Fleet:
    def __init__(self):
        self.versions = {}  # The version that each acknowledged deploy of the actor made, by its tag.
        self.floors = {}  # For each acknowledged event, the latest version that was acknowledged before it was sent.
        self.starts = {}  # The value of each acknowledged start, by key.


@move(0.7, rival=True)
def deploy(world, chance):
    tag = str(chance.getrandbits(48))
    world.ask(chance, "deploy", None, source=WORKFLOW.replace("TAG", tag), name="order", allow=["host"])
    terms = {"source": ACTOR.replace("TAG", tag), "migrate": MIGRATION.replace("TAG", tag), "allow": ["host"]}
    if reply := world.ask(chance, "deploy", None, name="log", **terms):
        world.notes(Fleet).versions[int(tag)] = reply.answer.version
        world.seen["deploy"] += 1


@move(1, rival=True)
def submit_to_an_actor(world, chance):
    fleet, id = world.notes(Fleet), chance.randbytes(6).hex()
    floor, event = max(fleet.versions.values(), default=0), {"id": id, "slow": chance.random() < 0.2}
    if world.ask(chance, "submit", f"log/{chance.choice(KEYS)}", value=event, queue_only=chance.random() < 0.2):
        fleet.floors[id] = floor


@move(0.5, rival=True)
def start(world, chance):
    key, value = chance.choice(KEYS), chance.randrange(2)
    if world.ask(chance, "start", None, any_taker(chance), program="order", key=key, value=value):
        assert world.notes(Fleet).starts.setdefault(key, value) == value, "a key was started with two values"


@move(1)
def work_on_a_program(world, chance):
    world.ask(chance, "claim", f"{chance.choice(['log', 'order'])}/{chance.choice(KEYS)}", any_taker(chance))


@on("at rest")
def check_the_fleet(world, handles):
    from simulation.world import follow_next

    node, fleet, applied = cell.testing.Node(store=world.store, now=world.now), world.notes(Fleet), Counter()
    for name in (f"{program}/{key}" for program in ("log", "order") for key in KEYS):
        with suppress(cell.NotFound):
            handle = node.cell(name)
            while follow_next(handle):
                pass
            records = [record for commit in handle.history(limit=4096).history for record in commit.records]
            if name.startswith("log"):
                applied.update(_check_actor(fleet, handle.inspect(), records))
            else:
                assert sum(record.kind == "event" for record in records) == 1, "a workflow was started twice"
            applied.update(
                event.value["id"]
                for event in records
                if event.kind == "event" and name.startswith("log") and _faulted(event, records)
            )
    assert set(applied.values()) <= {1}, "an actor's event was applied twice"
    assert set(fleet.floors) <= set(applied), "an actor's event was lost"
    for key, value in fleet.starts.items():
        view = node.cell(f"order/{key}").inspect()
        assert view.ending == "failed" or view.state[:2] == [key, value], "a workflow has another's result"


def _faulted(event, records):
    return any(record.kind == "fault" and record.event == event.id for record in records)


def _check_actor(fleet, view, records):
    """Return the ids of the events that its state shows."""
    version = records[0].version
    for entry in view.state:
        version += "migration" in entry
        tag = entry.get("migration", entry.get("on"))
        assert fleet.versions.get(tag, version) == version, "a migration was skipped, repeated or out of order"
        assert version >= fleet.floors.get(entry.get("id"), 0), "an event ran on a version that had been replaced"
    assert version == view.version, "a migration was skipped, repeated or out of order"
    return [entry["id"] for entry in view.state if "id" in entry]


def only_the_last(turn, steps=migrating.steps_to_latest):
    *missed, last = steps(turn)
    return [*(step._replace(migration=None) for step in missed), last]


FAVOURED = [deploy, submit_to_an_actor]
plant(
    "skip a missed migration",
    patch.object(migrating, "steps_to_latest", only_the_last),
    "skipped|been replaced",
    FAVOURED,
)
plant("never take a version", patch.object(invocation, "catch_up", lambda turn: True), "been replaced", FAVOURED)
