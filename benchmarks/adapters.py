"""The effects of the benchmarks, for an open node and for `cell work`."""

import time
from pathlib import Path
from typing import Any

import cell
from harness import clock_us, peak_mb


@cell.adapter("one")
def one(_: cell.Effect) -> int:
    return 1


@cell.adapter("increment")
def increment(effect: cell.Effect) -> Any:
    return effect.arguments + 1


@cell.adapter("clock")
def clock(_: cell.Effect) -> int:
    return clock_us()


@cell.adapter("touch")
def touch(effect: cell.Effect) -> None:
    Path(str(effect.arguments)).touch()


@cell.adapter("usage")
def usage(_: cell.Effect) -> dict[str, float]:
    return {"clock": time.monotonic(), "cpu": time.process_time(), "peak_mb": peak_mb()}
