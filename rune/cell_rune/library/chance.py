"""`random` and `uuid`. Each run that uses them has a seed of its own, which is recorded."""

from cell_model.errors import Faulted
from cell_rune.library.registry import builtin
from cell_rune.outside import RANDOM, UUID, Outside
from cell_rune.run import Run

DRAWS = frozenset({RANDOM, UUID})
FLOAT_BITS = 53


def outside_of(run: Run, what: str) -> Outside:
    if run.outside is None:  # No `catch` may hide this, or a guard would silently decline every event.
        raise Faulted(
            f"error: {what} must be recorded, so it cannot be used in `initial`, a migration or the guard of a "
            "`receive`; use it in the program's body"
        )
    return run.outside


@builtin(RANDOM, steps=20, gives=float)
def random(run: Run) -> float:
    drawn = outside_of(run, "`random`").draw(RANDOM, run.subject.self)
    return (int.from_bytes(drawn) % (1 << FLOAT_BITS)) / (1 << FLOAT_BITS)


@builtin(UUID, steps=40)
def uuid(run: Run) -> str:
    import uuid  # It is slow to import, and most programs never need it.

    return str(uuid.UUID(bytes=outside_of(run, "`uuid`").draw(UUID, run.subject.self)[:16], version=4))
