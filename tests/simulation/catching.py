"""Finding a run that catches a planted bug. `python -m simulation.catching`, from tests/, renews catching.json.

That file has the seed that last caught each bug. It only saves time: if a change has moved the runs, others are tried.
"""

import json
import re
from pathlib import Path

import cell
from simulation.registry import BUGS
from simulation.soak import run

KNOWN_SEEDS = Path(__file__).with_suffix(".json")
MOST_SEEDS = 300


def catching_seed(name):
    """A seed whose run fails with the bug's own symptom, or None. A bug may also break a run in other ways."""
    bug = BUGS[name]
    for seed in (json.loads(KNOWN_SEEDS.read_text()).get(name, 0), *range(MOST_SEEDS)):
        try:
            with bug.planting:
                run(seed, bug.favours, steps=120)
        except (AssertionError, LookupError, cell.Corrupt) as error:
            if re.search(bug.symptom, str(error)):
                return seed
    return None


if __name__ == "__main__":
    KNOWN_SEEDS.write_text(json.dumps({name: catching_seed(name) or 0 for name in sorted(BUGS)}, indent=2) + "\n")
