"""The effects of the benchmarks, for an open node and for `cell work`."""

import time
from pathlib import Path

import cell
from harness import peak_mb


@cell.adapter("one")
def one(_: cell.Effect) -> int:
    return 1


@cell.adapter("touch")
def touch(effect: cell.Effect) -> None:
    Path(str(effect.arguments)).touch()


@cell.adapter("usage")
def usage(_: cell.Effect) -> dict[str, float]:
    return {"clock": time.monotonic(), "cpu": time.process_time(), "peak_mb": peak_mb()}
