"""Many seeded runs of the simulation: `python -m simulation.soak STEPS [FIRST_SEED]`, from tests/."""

import logging
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from simulation import features
from simulation.features import feed
from simulation.registry import MOVES
from simulation.seeding import seeded_world

RUN_STEPS = 250

features.load()


def run(seed, favours=(), steps=RUN_STEPS):
    """The favoured moves together get as much weight again as all the moves have."""
    chance = random.Random(seed)
    extra = sum(move.weight for move in MOVES) / max(len(favours), 1)
    weights = [move.weight + extra * (move.make in favours) for move in MOVES]
    try:
        with seeded_world(seed) as world:
            for move in chance.choices(MOVES, weights, k=steps):
                move.make(world, chance)
            world.conclude(chance)
    except Exception as error:
        error.add_note(f"in the run with the seed {seed}")
        raise
    return world


def tally(seed):
    world = run(seed, feed.FAVOURED if seed % 5 == 0 else ())
    return Counter(events=len(world.acknowledged), effects=world.executions.total())


if __name__ == "__main__":
    steps, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    logging.disable()  # The planned failures would fill the screen.
    with ProcessPoolExecutor() as pool:
        total = sum(pool.map(tally, range(first, first + steps // RUN_STEPS)), Counter())
    print(f"{steps:,} steps, {total['events']:,} events, {total['effects']:,} effects: every invariant held")
