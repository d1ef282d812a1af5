"""The acts by which a Python program's cells are offered to the workers that have its code."""

from functools import lru_cache

from cell_model import digest

LONGEST_NAME = 100
PYTHON_PREFIX = "python__"


@lru_cache(maxsize=1024)
def run_act(program: str) -> str:
    """A cell waits on this while it has a round to run."""
    is_one_word = program.isascii() and program.isidentifier() and len(program) <= LONGEST_NAME
    return f"{PYTHON_PREFIX}{program if is_one_word else digest(program.encode()).hex()[:16]}"


def closure_act(program: str, idempotent: bool) -> str:
    """The act of `run_step`. Only a worker that can run the program has the closure."""
    return f"{run_act(program)}__{'idempotent_step' if idempotent else 'step'}"


def shown_grants(grants: dict[str, str]) -> dict[str, str]:
    """Every Python program may run its own closures, so answers leave those grants out."""
    return {act: mode for act, mode in grants.items() if mode != "allow" or not act.startswith(PYTHON_PREFIX)}
