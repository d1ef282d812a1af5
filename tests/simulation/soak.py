"""Many seeded runs of the simulation: `python -m simulation.soak STEPS [FIRST_SEED]`, from tests/."""

import random
import sys
from unittest.mock import patch

from simulation.world import FIRST_SLICE_STEPS, MOVES, WEIGHTS, World

RUN_STEPS = 250


def run(seed):
    chance = random.Random(seed)
    with patch("cell_engine.invocation.FIRST_SLICE_STEPS", FIRST_SLICE_STEPS):
        world = World()
        try:
            for move in chance.choices(MOVES, WEIGHTS, k=RUN_STEPS):
                move(world, chance)
            world.conclude()
        except Exception as error:
            error.add_note(f"in the run with the seed {seed}")
            raise
    return world


if __name__ == "__main__":
    steps, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    events = effects = 0
    for seed in range(first, first + steps // RUN_STEPS):
        world = run(seed)
        events, effects = events + len(world.acknowledged), effects + world.executions.total()
    print(f"{steps:,} steps, {events:,} acknowledged events, {effects:,} effects: every invariant held")
