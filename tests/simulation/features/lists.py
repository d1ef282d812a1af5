"""Commands on many cells, and the counts of `status`, which must always equal what the cells themselves say."""

import cell.testing
from simulation.registry import move, on
from support import assert_counts_agree


@move(0.2)
def control_many(world, chance):
    command = chance.choice(["pause_many", "resume_many", "resume_many", "cancel_many"])
    world.ask(chance, command, None, status=chance.choice(["active", "paused", "sleeping"]), cells=world.ids)


@on("ending")
@move(0.2)
def check_counts(world, chance=None):
    node = cell.testing.Node(store=world.store.copy(), now=world.now)
    node.advance()  # What is due must not happen between one count and the next.
    assert_counts_agree(node)
