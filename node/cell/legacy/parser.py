"""The syntax of the original rune. A tree is a tuple: its kind, and then its parts."""

import re
from typing import Any

Tree = tuple[Any, ...]

SOURCE_BYTES = 8192
END = ""
KEYWORDS = frozenset({"let", "rebind", "if", "else", "loop", "continue", "return", "match", "fn", "impl"})
LEVELS = {"==": 1, "!=": 1, "<": 1, ">": 1, "<=": 1, ">=": 1, "+": 2, "-": 2, "*": 3}
ZERO: Tree = ("number", 0)

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
# A comment swallows the character after it, as it did in the original.
_TOKEN = re.compile(
    rf"""
      ::[^\n]*+.? | /\*.*?(?:\*/.?|\Z) | [\x00-\x09\x0b-\x20`'\\]
    | ( {_NAME.pattern} | [0-9][0-9_]* | "(?:[^"\\]|\\.)*+" | [=!<>]= | [=-]> | ~/ | . )
    """,
    re.VERBOSE | re.DOTALL,
)


class Unfaithful(Exception):
    """Why a cell cannot go on as it would have in the original."""


def parse(source: str) -> Tree:
    if len(source.encode()) > SOURCE_BYTES:
        raise Unfaithful("its source is longer than the original allowed")
    parser = _Parser([token for token in _TOKEN.findall(source) if token])
    tree = parser.expression()
    parser.skip(";", "\n")
    parser.expect(END)
    return tree


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.rest = [END, *reversed(tokens)]

    @property
    def next(self) -> str:
        return self.rest[-1]

    def accept(self, token: str) -> bool:
        found = self.next == token
        if found:
            self.rest.pop()
        return found

    def skip(self, *tokens: str) -> None:
        while self.next in tokens:
            self.rest.pop()

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.surprise()

    def surprise(self) -> Unfaithful:
        return Unfaithful(f"its source cannot be read at {repr(self.next[:40]) if self.next else 'its end'}")

    def name(self) -> str:
        if not _NAME.fullmatch(self.next) or self.next in KEYWORDS:
            raise self.surprise()
        return self.rest.pop()

    def expression(self) -> Tree:
        self.skip("\n")
        if self.next in ("let", "rebind"):
            kind, name = self.rest.pop(), self.typed_name()
            self.expect("=")
            value = self.expression()
            self.skip(";", "\n")
            return kind, name, value, self.expression()
        if self.accept("if"):
            condition, then = self.expression(), self.block()
            if not self.accept("else"):
                return "if", condition, then, ZERO
            return "if", condition, then, self.expression() if self.next == "if" else self.block()
        if self.accept("loop"):
            return "loop", self.block()
        if self.accept("continue"):
            return ("continue",)
        if self.accept("return"):
            return self.expression()
        if self.accept("match"):
            return "match", self.expression(), self.arms()
        if self.accept("impl"):
            return "impl", {method[1]: method for method in self.block()[1] if method[0] == "fn"}
        if self.accept("fn"):
            return self.function()
        return self.block() if self.next == "{" else self.binary(1)

    def block(self) -> Tree:
        self.expect("{")
        items = []
        self.skip(";", "\n")
        while not self.accept("}"):
            items.append(self.expression())
            self.skip(";", "\n")
        return "block", items

    def arms(self) -> list[tuple[Tree, Tree]]:
        self.expect("{")
        arms = []
        self.skip("\n")
        while not self.accept("}"):
            pattern = self.expression()
            self.expect("=>")
            arms.append((pattern, self.expression()))
            self.skip(",", ";", "\n")
        return arms

    def function(self) -> Tree:
        name = None if self.next == "(" else self.name()
        self.expect("(")
        parameters = []
        while not self.accept(")"):
            parameters.append(self.typed_name())
            self.accept(",")
        if self.accept("->"):
            self.skip_type()
        return "fn", name, parameters, self.block()

    def typed_name(self) -> str:
        name = self.name()
        if self.accept(":"):
            self.skip_type()
        return name

    def skip_type(self) -> None:
        if not self.accept("#") and (not self.accept("@") or _NAME.fullmatch(self.next)):
            self.name()

    def binary(self, loosest: int) -> Tree:
        left = self.operand()
        while (level := LEVELS.get(self.next, 0)) >= loosest:
            left = "binary", self.rest.pop(), left, self.binary(level + 1)
        return left

    def operand(self) -> Tree:
        primary = self.primary()
        if primary[0] == "name" and self.accept("."):
            return "method", primary[1], self.name(), self.arguments()
        return ("call", primary, self.arguments()) if self.next == "(" else primary

    def arguments(self) -> list[Tree]:
        self.expect("(")
        arguments = []
        while not self.accept(")"):
            arguments.append(self.expression())
            self.accept(",")
        return arguments

    def primary(self) -> Tree:
        if "0" <= self.next[:1] <= "9":
            digits = self.rest.pop().replace("_", "").lstrip("0")[:21] or "0"
            return ("number", int(digits)) if int(digits) < 1 << 64 else ZERO
        if self.next[:1] == '"' and len(self.next) > 1:
            return "string", self.rest.pop()[1:-1].encode()
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if self.accept("["):
            left = self.expression()
            self.accept(",")
            right = self.expression()
            self.expect("]")
            return "pair", left, right
        if self.accept("~"):
            return "subject", self.name()
        if self.accept("#"):
            self.name()
            while self.accept("/"):
                self.name()
        elif self.accept("@") or self.accept("^"):
            self.name()
        elif not self.accept("~/"):
            return "name", self.name()
        return ZERO  # In the original, every address is zero.
