"""Time: a single node fires each timer that is due, though nobody tells its scheduler to read the index again."""

from contextlib import suppress
from unittest.mock import patch

import cell
from cell.holder.holder import Holder
from cell.holder.scheduler import AFTER_ERROR_MS
from cell.holder.timers import Timers
from cell_engine.operations import OperationState
from cell_engine.turn import Turn
from simulation.registry import deed, move, plant
from simulation.world import DAY_MS

deed("timed", "host(event.id, {timeout: 500})")
deed("sleep", "sleep(700)", ["sleep"])
deed("later", "send(event.to, onward, {after: 900})")


@move(2)
def tick(world, chance):
    world.jump(chance.choice([1, 100, 100, 300, 600, 600, 2000, 11_000, -3000, DAY_MS, -DAY_MS]))


@move(4, rival=True)
def tend(world, chance):
    node = world.pick_node(chance)
    world.pass_notices(node)
    for _ in range(chance.randint(1, 6)):
        with suppress(cell.Storage):  # A scheduler's own threads log the failure of a sweep, and go on.
            world.amid_mischief(chance, node, world.nodes[node].background.scheduler.step)


@move(0.7)
def wait_calmly(world, chance):
    """A scheduler that reads the whole index afresh must then find nothing left to do."""
    world.calm_down(chance)
    for _ in range(chance.choice([0, 0, 0, 1, 12])):
        world.pass_time(chance, 1000)
    world.now += AFTER_ERROR_MS  # What the scheduler has put off is now due as well.
    world.seconds += AFTER_ERROR_MS / 1000
    if world.node_count == 1:
        run_scheduler(world.nodes[0])
        copy = world.store.copy()
        run_scheduler(Holder(copy, lambda: world.now, scheduler_threads=0))
        assert not copy.changes, "a timer that was due did not fire"
    world.calm_down(chance)


def run_scheduler(holder):
    holder.background.scheduler.start()
    while holder.background.scheduler.step():
        pass


plant("overlook a new timer", patch.object(Timers, "expect", lambda timers, due: None), "not fire|rest", [wait_calmly])
plant("set no alarm", patch.object(Turn, "set_timer", lambda turn, due, tag: None), "rest|not delivered|answered")
plant("never end a sleep", patch.object(OperationState, "due", None), "rest|answered")
