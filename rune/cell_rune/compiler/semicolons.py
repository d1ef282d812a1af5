"""The `;` that may be left out after the block which ends a `let` or a `rebind`.

The grammar cannot say so, since a `[` or a `(` there may go on with the value or begin the next statement.
It begins a statement if it begins a line.
"""

from collections.abc import Iterator

from cell_rune.compiler.syntax import Token

_OPERANDS = frozenset({"NAME", "NUMBER", "TEXT", "LITERAL", "SUBJECT"})
AWAITING_BLOCK = frozenset({"IF", "MATCH", "WHILE", "FOR", "CATCH", "FN"})
_BEGINNINGS = _OPERANDS | {"LET", "REBIND", "FN", "RETURN", "BREAK", "CONTINUE", "BANG", "LBRACE"}
_BEGINNINGS |= {"IF", "MATCH", "WHILE", "FOR", "TRY", "LOOP", "RECEIVE", "UNDO", "INITIAL", "IMPORT"}


class _Brackets:
    """What has been seen directly inside one pair."""

    def __init__(self, block: bool) -> None:
        self.block = block
        self.binding = False  # A `let`, a `rebind` or an `initial` has not ended yet.
        self.open_heads = 0  # This many control forms have begun, and still lack their block.


def ends_operand(token: Token) -> bool:
    return token.type in _OPERANDS or token.value in (")", "]", "}")


def _begins_statement(token: Token, previous: Token) -> bool:
    return token.type in _BEGINNINGS or (token.value in ("[", "(") and token.line != previous.line)


def with_semicolons(tokens: Iterator[Token]) -> Iterator[Token]:
    stack, previous, after_block = [_Brackets(block=True)], Token("SEMICOLON", ";", 1, 1), False
    for token in tokens:
        inside, kind = stack[-1], token.type
        if after_block and inside.binding and not inside.open_heads and _begins_statement(token, previous):
            inside.binding = False
            yield Token("SEMICOLON", ";", previous.line, previous.column, previous.value)
        after_block = False
        if kind in ("LET", "REBIND", "INITIAL", "SEMICOLON"):
            inside.binding, inside.open_heads = kind != "SEMICOLON", 0
        elif kind in AWAITING_BLOCK:
            inside.open_heads += 1
        elif token.value in ("{", "[", "("):
            ends_head = kind == "LBRACE" and ends_operand(previous) and inside.open_heads > 0
            inside.open_heads -= ends_head
            stack.append(_Brackets(ends_head or previous.type in ("ELSE", "TRY", "LOOP", "RECEIVE", "UNDO")))
        elif token.value in ("}", "]", ")"):
            after_block = stack.pop().block
        previous = token
        yield token
