"""`receive`, `undo` and `after`, which are keywords only where no variable of that name could stand.

A name is followed by `{` only at the end of a control form's head, as in `if undo { … }`. There the word is a
variable if the program has already used it as one. Everywhere else, it begins a form of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from cell_rune.compiler.semicolons import AWAITING_BLOCK, ends_operand
from cell_rune.compiler.syntax import Token

FORMS = {"receive": "RECEIVE", "undo": "UNDO"}


@dataclass(slots=True)
class _Brackets:
    """What has been seen directly inside one pair."""

    holds_receive_arms: bool = False
    open_heads: int = 0  # How many control forms have begun, and still lack their block.


def with_soft_keywords(tokens: Iterator[Token]) -> Iterator[Token]:
    variables: set[str] = set()
    stack, previous = [_Brackets()], Token("SEMICOLON", ";", 1, 1)
    for token, following in pairwise(chain(tokens, [previous])):
        inside, word = stack[-1], token.value
        if token.type == "NAME" and previous.value not in (".", "::") and following.value != ":":
            if word in FORMS:
                is_variable = previous.type == "CATCH" or (inside.open_heads > 0 and word in variables)
                if following.value == "{" and not is_variable:
                    token.type = FORMS[word]
                else:
                    variables.add(word)
            elif word == "after" and inside.holds_receive_arms and previous.value in ("{", ",", "}"):
                token.type = "NAME" if following.value == "=>" else "AFTER"
        elif token.type in AWAITING_BLOCK:
            inside.open_heads += 1
        elif word in (";", "=>"):  # The `if` of a guard never gets a block.
            inside.open_heads = 0
        elif word in ("{", "[", "("):
            if word == "{" and inside.open_heads and ends_operand(previous):
                inside.open_heads -= 1
            stack.append(_Brackets(holds_receive_arms=previous.type == "RECEIVE"))
        elif word in ("}", "]", ")"):
            stack.pop()
        previous = token
        yield token
