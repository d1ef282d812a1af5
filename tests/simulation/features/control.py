"""An operator's commands, at any moment. `World.ask` checks that one which is sent again applies once."""

from unittest.mock import patch

from cell_engine.commands import running
from simulation.features.waits import cancel, submit_waits
from simulation.registry import GRANTS, move, plant


@move(2, rival=True)
def control(world, chance):
    act, source = chance.choice(GRANTS), world.source + " " * chance.randrange(2)
    commands = [
        *[("resume", {}), ("run", {}), ("cancel", {}), ("grant", {"act": act, "ask": False})] * 4,
        *[("pause", {"after_current": after}) for after in (False, True)],
        *[("dismiss", {}), ("revoke", {"act": act}), ("grant", {"act": act, "ask": True})],
        ("upgrade", {"source": source, "file": "v2", "migrate": chance.choice([None, "~mem"])}),
        *[("retire", {})] * (chance.random() < 0.3),
    ]
    command, arguments = chance.choice(commands)
    world.ask(chance, command, chance.choice(world.ids), **arguments)


def every_time(turn, request, transition, decide=running._decide):
    with patch.object(transition, "once", False):
        return decide(turn, request, transition)


plant(
    "apply a resent request again",
    patch.object(running, "_decide", every_time),
    "cancelled twice",
    [submit_waits, cancel],
)
