"""Putting all that would differ between two runs under the seed, and noticing the errors that cell only logs."""

import logging
import random
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from cell import Failed
from simulation.world import AdapterError, World

FIRST_SLICE_STEPS = 400  # It is so few that reservations and split drains happen all the time.


class Surprises(logging.Handler):
    """Work in the background logs an error that it did not expect, and goes on. Here, that fails the run."""

    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info and not isinstance(record.exc_info[1], AdapterError | Failed | KeyboardInterrupt):
            self.errors.append(record.exc_info[1])


@contextmanager
def seeded_world(seed):
    """An even seed gives a world with one node, and an odd seed one with two."""
    chance, surprises, logger = random.Random(f"ids {seed}"), Surprises(), logging.getLogger("cell")
    world = None
    time = SimpleNamespace(monotonic=lambda: world.seconds if world else 0.0)
    replaced = {
        "os.urandom": chance.randbytes,
        "cell.backoff._jitter": chance,
        "cell.holder.work_queue.time": time,
        "cell.holder.watchers.time": time,
        "cell_engine.rules.invocation.FIRST_SLICE_STEPS": FIRST_SLICE_STEPS,
    }
    with ExitStack() as stack:
        for name, replacement in replaced.items():
            stack.enter_context(patch(name, replacement))
        stack.enter_context(patch.multiple(logger, handlers=[surprises], propagate=False))
        try:
            yield (world := World(node_count=1 + seed % 2))
        finally:
            if surprises.errors:
                raise surprises.errors[0]
