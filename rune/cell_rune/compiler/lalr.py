"""The loop that runs lark's LALR table.

Lark builds the table from the grammar, and the callback that shapes each rule's children. Its own loop would call back
for every rule, and most of ours only hand one child upwards, so this loop is several times quicker on a dense source.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from lark import Lark

from cell_rune.compiler.lexer import END
from cell_rune.compiler.syntax import Token


@dataclass(slots=True)
class Reduction:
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
        previous, state = Token(END, "", 1, 1), self._start
        for token in tokens:
            terminal = token.type
            while type(action := actions[state].get(terminal)) is Reduction:
                if action.build:
                    first = len(values) - action.length
                    values[first:] = [action.build(values[first:])]
                    states[first + 1 :] = [state]
                state = states[-1] = actions[states[-2]][action.rule]
            if action is None:
                if terminal == END and state == self._end:
                    break
                raise Unexpected(token, previous, self._acceptable(states))
            states.append(state := action)
            values.append(previous := token)
        return values[-1]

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
