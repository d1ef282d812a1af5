"""The loop that runs lark's LALR table.

Lark builds the table from the grammar, and the callback that shapes each rule's children. Its own loop would call back
for every rule, and most of ours only hand one child upwards, so this loop is several times quicker on a dense source.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from lark import Lark

from cell_rune.compiler.lexer import END
from cell_rune.compiler.syntax import Token


class Reduction(NamedTuple):
    rule: str
    length: int
    build: Callable[[list[Any]], Any] | None  # None if the rule's value is that of its one child.


class Unexpected(Exception):
    def __init__(self, token: Token, previous: Token, acceptable: set[str]) -> None:
        self.token = token
        self.previous = previous
        self.acceptable = acceptable  # The terminals that could have stood in its place.


class Table:
    def __init__(self, lark: Lark) -> None:
        built = lark.parse_interactive("").parser_state.parse_conf
        self._start, self._end = built.start_state, built.end_state

        def action(target: Any) -> int | Reduction:
            if isinstance(target, int):
                return target
            passes_on = target.options.expand1 and len(target.expansion) == 1 and not target.alias
            build = None if passes_on else built.callbacks[target]
            return Reduction(str(target.origin.name), len(target.expansion), build)

        # For each state and symbol, the next state or the rule to reduce by.
        self._actions: dict[int, dict[str, Any]] = {
            state: {str(symbol): action(target) for symbol, (_, target) in row.items()}
            for state, row in built.states.items()
        }

    def parse(self, tokens: Iterable[Token]) -> Any:
        """The value of the start rule. The last token must be END."""
        actions, states = self._actions, [self._start]
        values: list[Any] = []
        previous = Token(END, "", 1, 1)
        for token in tokens:
            while type(action := actions[states[-1]].get(token.type)) is Reduction:
                rule, length, build = action
                if build:
                    first = len(values) - length
                    values[first:] = [build(values[first:])]
                    del states[first + 1 :]
                    states.append(actions[states[-1]][rule])
                else:
                    states[-1] = actions[states[-2]][rule]
                if token.type == END and states[-1] == self._end:
                    return values[-1]
            if action is None:
                raise Unexpected(token, previous, self._acceptable(states))
            states.append(action)
            values.append(token)
            previous = token
        raise AssertionError("the tokens did not end")

    def _acceptable(self, states: list[int]) -> set[str]:
        """The terminals that can follow. A state's own list is wider, since LALR merges states, so each is tried."""
        found = set()
        for terminal in filter(str.isupper, self._actions[states[-1]]):
            stack = states.copy()
            while (action := self._actions[stack[-1]].get(terminal)) is not None:
                if isinstance(action, int) or action.rule == "start":
                    found.add(terminal)
                    break
                del stack[len(stack) - action.length :]
                stack.append(self._actions[stack[-1]][action.rule])
        return found
