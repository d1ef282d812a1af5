"""Coverage-guided fuzzing with atheris: `python -m fuzz.run TARGET SECONDS`, from tests/."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cell", "cell_engine", "cell_model", "cell_rune"]):
    from fuzz.targets import TARGETS, attempt

name, seconds = sys.argv[1:]
target, samples = TARGETS[name]
corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
for number, sample in enumerate(samples()):
    (corpus / str(number)).write_bytes(sample)
options = [
    f"-max_total_time={seconds}",
    "-timeout=10",
    "-verbosity=0",
    "-print_final_stats=1",
    f"-artifact_prefix={corpus}/",
]
atheris.Setup([sys.argv[0], str(corpus), *options], lambda data: attempt(target, data) and None)
atheris.Fuzz()
