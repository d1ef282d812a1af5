"""Finding the arms of a `match` that can never be taken.

A pattern is a set of tests, each on one part of the value. An arm without a guard hides a later one if the later one
makes all of its tests. The search is bounded, so that a `match` of any size compiles in linear time: past the bounds
it may miss a hidden arm, but it never refuses one that can be taken.
"""

from collections import defaultdict
from typing import NamedTuple

from cell_model import Noun
from cell_rune.compiler.syntax import Node

MOST_COMBINATIONS = 16  # A pattern whose nested alternatives give more combinations is not checked.
MOST_COMPARED = 16  # How many earlier patterns are compared for each test.

_WHOLE = 0  # The number that stands for the matched value itself.


class Test(NamedTuple):
    part: int
    kind: str
    operand: Noun = None


class Earlier(NamedTuple):
    tests: frozenset[Test]
    pattern: Node


class Coverage:
    """The values that the arms so far are sure to take."""

    def __init__(self) -> None:
        self._parts: dict[tuple[int, str | int], int] = {}  # A number for each key or position of another part.
        self._patterns: dict[frozenset[Test], Node] = {}
        self._by_test: dict[Test, list[Earlier]] = defaultdict(list)  # Each pattern is under its rarest test.

    def add(self, pattern: Node) -> None:
        for tests in self._combinations(pattern):
            self._patterns.setdefault(tests, pattern)
            if tests:
                rarest = min(tests, key=self._rarity)
                self._by_test[rarest].append(Earlier(tests, pattern))

    def _rarity(self, test: Test) -> tuple[int, int, str, str]:
        """Ties are broken by the test itself, so that a source compiles alike in every process."""
        return len(self._by_test[test]), test.part, test.kind, str(test.operand)

    def hider(self, pattern: Node) -> Node | None:
        """An earlier pattern that hides this one, if the earlier ones take every value that it matches."""
        if catch_all := self._patterns.get(frozenset()):
            return catch_all
        hiders = [self._hider(tests) for tests in self._combinations(pattern)]
        return hiders[0] if hiders and all(hiders) else None

    def _hider(self, tests: frozenset[Test]) -> Node | None:
        if same := self._patterns.get(tests):
            return same
        # A list of some length also has at least each smaller length.
        lengths = [test for test in tests if test.kind in ("length", "at least")]
        implied = tests.union(
            Test(test.part, "at least", shorter) for test in lengths for shorter in range(test.operand + 1)
        )
        candidates = (earlier for test in implied for earlier in self._by_test.get(test, [])[:MOST_COMPARED])
        hiders = [earlier.pattern for earlier in candidates if earlier.tests <= implied]
        return min(hiders, key=lambda pattern: (pattern.line, pattern.column), default=None)

    def _combinations(self, pattern: Node) -> list[frozenset[Test]]:
        """The tests for each way of choosing among a pattern's alternatives; none at all if there are too many."""
        found, count = [], 1
        choices: list[tuple[list[Test], list[tuple[Node, int]]]] = [([], [(pattern, _WHOLE)])]
        while choices:
            tests, pending = choices.pop()
            while pending:
                node, part = pending.pop()
                if node.kind != "alternatives":
                    pending += self._test(node, part, tests)
                    continue
                count += len(node.parts) - 1
                if count > MOST_COMBINATIONS:
                    return []
                choices += [(tests.copy(), [*pending, (other, part)]) for other in node.parts[1:]]
                pending.append((node.parts[0], part))
            found.append(frozenset(tests))
        return found

    def _test(self, node: Node, part: int, tests: list[Test]) -> list[tuple[Node, int]]:
        """Add a pattern's own tests, and give the patterns inside it, each with the part that it applies to."""
        if node.kind == "constant":  # Python has True == 1, and rune does not.
            tests.append(Test(part, "is" if isinstance(node.parts[0], bool) else "equals", node.parts[0]))
        elif node.kind == "map_pattern":
            tests += [Test(part, "is a map"), *(Test(part, "has", pair.parts[0]) for pair in node.parts)]
            return [(pair.parts[1], self._part(part, pair.parts[0])) for pair in node.parts]
        elif node.kind == "list_pattern":
            total = len(node.parts)
            rest = next((at for at, item in enumerate(node.parts) if item.kind == "rest"), total)
            tests.append(Test(part, "length", total) if rest == total else Test(part, "at least", total - 1))
            return [(item, self._part(part, at - total if at > rest else at)) for at, item in enumerate(node.parts)]
        return []

    def _part(self, whole: int, step: str | int) -> int:
        return self._parts.setdefault((whole, step), len(self._parts) + 1)
