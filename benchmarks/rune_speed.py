"""Rune's time on small algorithms, as a multiple of the same algorithms in CPython."""

from collections.abc import Callable
from time import process_time
from typing import Any

from cell_model import Chunks
from cell_rune import Done, Machine, Subject
from cell_rune.compiler import compile_source

REPEATS = 5


def arithmetic(n: int) -> int:
    total = i = 0
    while i < n:
        total = (total + i * i) % 1_000_003
        i = i + 1
    return total


def floats(n: int) -> float:
    total = 0.0
    for i in range(n):
        total = total + 1.0 / (i + 1.5)
    return total


def mixed(n: int) -> float:
    whole, mean = 0, 0
    for i in range(n):
        whole = (whole * 31 + i * 3 - i % 7) % 65_521
        mean = mean * 0.5 + whole / 4 + (i if i % 2 == 0 else 0.5)
    return mean + whole


def calls(n: int) -> int:
    return n if n < 2 else calls(n - 1) + calls(n - 2)


def maps(n: int) -> int:
    counts: dict[str, int] = {}
    for i in range(n):
        key = str(i % 5000)
        counts[key] = counts.get(key, 0) + 1
    return len(counts)


def lists(n: int) -> int:
    items = []
    for i in range(n):
        items.append(i)
    for i in range(n):
        items[i] = items[n - 1 - i] + 1
    return sum(items)


def callbacks(n: int) -> int:
    return sum(map(lambda x: x * 2, filter(lambda x: x % 3 == 0, list(range(n)))))  # noqa: C417


def text(n: int) -> int:
    line = ""
    for i in range(n):
        line = line + str(i % 100)
        line = line + " "
    return len("-".join(line.upper().split(" ")))


CASES: dict[Callable[[int], Any], tuple[int, str]] = {
    arithmetic: (
        300_000,
        """let n = event; let total = 0; let i = 0;
        while i < n { rebind total = (total + i * i) % 1_000_003; rebind i = i + 1; }
        total""",
    ),
    floats: (300_000, "let total = 0.0; for i in range(event) { rebind total = total + 1.0 / (i + 1.5); } total"),
    mixed: (
        200_000,
        """let whole = 0; let mean = 0;
        for i in range(event) {
            rebind whole = (whole * 31 + i * 3 - i % 7) % 65_521;
            rebind mean = mean * 0.5 + whole / 4 + if i % 2 == 0 { i } else { 0.5 };
        }
        mean + whole""",
    ),
    calls: (25, "fn fib(n) { if n < 2 { n } else { fib(n - 1) + fib(n - 2) } } fib(event)"),
    maps: (
        100_000,
        """let counts = {};
        for i in range(event) { let key = text(i % 5000); rebind counts[key] = get(counts, key, 0) + 1; }
        len(counts)""",
    ),
    lists: (
        100_000,
        """let n = event; let items = [];
        for i in range(n) { rebind items = push(items, i); }
        for i in range(n) { rebind items[i] = items[n - 1 - i] + 1; }
        sum(items)""",
    ),
    callbacks: (100_000, "sum(map(filter(range(event), fn(x) { x % 3 == 0 }), fn(x) { x * 2 }))"),
    text: (
        100_000,
        """let line = "";
        for i in range(event) { rebind line = line + text(i % 100); rebind line = line + " "; }
        len(join(split(upper(line), " "), "-"))""",
    ),
}


def _seconds(work: Callable[[], Any]) -> float:
    start = process_time()
    work()
    return process_time() - start


def _ratio(reference: Callable[[int], Any], size: int, source: str) -> float:
    machine, subject = Machine(compile_source(source)), Subject(0, size, "", "", None, 0)

    def in_rune() -> Any:
        stop = machine.start(subject, 10**8, (), Chunks())
        assert isinstance(stop, Done), stop
        return stop.state

    assert in_rune() == reference(size)
    rounds = [(_seconds(in_rune), _seconds(lambda: reference(size))) for _ in range(REPEATS)]
    return min(rune for rune, _ in rounds) / min(python for _, python in rounds)


def ratios() -> dict[str, float]:
    """Rune's time over CPython's, by the name of the algorithm."""
    return {reference.__name__: _ratio(reference, *case) for reference, case in CASES.items()}


if __name__ == "__main__":
    for name, ratio in ratios().items():
        print(f"{name:12}{ratio:5.1f}x CPython")
