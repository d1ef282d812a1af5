"""Tokens to a syntax tree. Each node is built as its rule is reduced, so nothing here recurses."""

from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedToken

from cell_rune.compiler.lexer import END, tokens, value_of
from cell_rune.compiler.syntax import Node, Refusal, did_you_mean, show

_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / %")
PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}

_KEYWORDS = ("let", "rebind", "return", "match", "while", "for", "loop", "try", "if", "fn", "initial")
_FOREIGN = {"and": "&&", "or": "||", "not": "!", "elif": "else if", "var": "let", "const": "let", "def": "fn"}


def _at(place: Any, kind: str, *parts: Any) -> Node:
    return Node(kind, place.line, place.column, parts)


class _Builder(Transformer[Token, Node]):
    """A rule without a method begins with a token, which gives its position; the rest are its parts."""

    def __default__(self, data: str, children: list[Any], meta: Any) -> Any:
        if data.startswith("_"):  # lark splices these into their parent
            return super().__default__(data, children, meta)  # type: ignore[no-untyped-call]
        return _at(children[0], data.rstrip("_"), *children[1:])

    def start(self, children: list[Any]) -> Node:
        return self.block([Node("", 1, 1, ()), *children, children[-1] if children else Node("", 1, 1, ())])

    def block(self, children: list[Any]) -> Node:
        """Its parts are the statements, the expression that gives its value if any, and where it ends."""
        opener, *items, closer = children
        last = items[-1] if items else None
        gives = isinstance(last, Node) and last.kind not in ("let", "rebind", "initial", "declaration")
        statements = [item for item in items[: -1 if gives else None] if isinstance(item, Node)]
        return _at(opener, "block", statements, last if gives else None, last or closer)

    def chain(self, children: list[Any]) -> Node:
        operands: list[Node] = [children[0]]
        signs: list[Token] = []

        def reduce_to(level: int) -> None:
            while signs and PRECEDENCE[signs[-1]] >= level:
                sign, right = signs.pop(), operands.pop()
                operands[-1] = _at(sign, "logic" if sign in ("&&", "||") else "binary", sign.value, operands[-1], right)

        for sign, operand in zip(children[1::2], children[2::2], strict=True):
            reduce_to(PRECEDENCE[sign])
            signs.append(sign)
            operands.append(operand)
        reduce_to(0)
        return operands[0]

    def unary(self, children: list[Any]) -> Node:
        sign, operand = children
        if sign == "-" and operand.kind == "constant" and type(operand.parts[0]) in (int, float):
            return _at(sign, "constant", -operand.parts[0])
        return _at(sign, "unary", "negate" if sign == "-" else "not", operand)

    def negative(self, children: list[Any]) -> Node:
        return _at(children[0], "constant", -value_of(children[1]))

    def constant(self, children: list[Any]) -> Node:
        return _at(children[0], "constant", value_of(children[0]))

    def name(self, children: list[Any]) -> Node:
        return _at(children[0], "name", children[0].value)

    def subject(self, children: list[Any]) -> Node:
        return _at(children[0], "subject", children[0].value)

    def host(self, children: list[Any]) -> Node:
        if children[0] != "host":
            raise Refusal(children[0], "only `host` can stand before `::`")
        return _at(children[0], "host", children[1].value)

    def field(self, children: list[Any]) -> Node:
        return _at(children[1], "index", children[0], self.constant(children[1:]))

    def index(self, children: list[Any]) -> Node:
        return _at(children[1], "index", children[0], children[2])

    def call(self, children: list[Any]) -> Node:
        return _at(children[0], "call", children[0], children[1:])

    def declaration(self, children: list[Any]) -> Node:
        return _at(children[0], "declaration", children[0].value, *children[1:])

    def parameters(self, children: list[Any]) -> list[Node]:
        return children

    def arm(self, children: list[Any]) -> list[Any]:
        return children

    def pair(self, children: list[Any]) -> Node:
        return _at(children[0], "pair", value_of(children[0]), children[1])

    def shorthand(self, children: list[Any]) -> Node:
        return self.pair([children[0], self.name(children)])

    def list_(self, children: list[Any]) -> Node:
        opener, *items = children
        if all(item.kind == "constant" for item in items):
            return _at(opener, "constant", [item.parts[0] for item in items])
        return _at(opener, "list", *items)

    def map_(self, children: list[Any]) -> Node:
        opener, *entries, _ = children
        _refuse_repeats(entries)
        if all(entry.kind == "pair" and entry.parts[1].kind == "constant" for entry in entries):
            return _at(opener, "constant", dict(sorted((each.parts[0], each.parts[1].parts[0]) for each in entries)))
        return _at(opener, "map", *entries)

    def map_pattern(self, children: list[Any]) -> Node:
        _refuse_repeats(children[1:-1])
        return _at(children[0], "map_pattern", *children[1:-1])


def _refuse_repeats(entries: list[Node]) -> None:
    seen = set()
    for entry in entries:
        if entry.kind == "spread":
            continue
        if entry.parts[0] in seen:
            raise Refusal(entry, f"the key {show(entry.parts[0])} is written twice")
        seen.add(entry.parts[0])


@cache
def _parser() -> tuple[Lark, dict[str, str]]:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    lark = Lark(grammar, parser="lalr", lexer="basic", transformer=_Builder())
    return lark, {terminal.pattern.value: terminal.name for terminal in lark.terminals}


def parse(source: str) -> Node:
    lark, spelled = _parser()
    parser, previous = lark.parse_interactive(""), Token(END, "")
    for token in tokens(source, spelled):
        try:
            tree: Node = parser.feed_token(token)
        except UnexpectedToken as error:
            raise Refusal(token, _complaint(token, previous, _acceptable(error), spelled)) from None
        previous = token
    return tree


def _acceptable(error: UnexpectedToken) -> set[str]:
    """The terminals that could have come instead. The table's own list is wider, since LALR merges states."""
    states, found = error.state.parse_conf.states, set()
    for terminal in error.expected:
        stack = list(error.state.state_stack)
        while terminal in states[stack[-1]]:
            _, rule = states[stack[-1]][terminal]
            if isinstance(rule, int) or rule.origin.name == "start":
                found.add(terminal)
                break
            del stack[len(stack) - len(rule.expansion) :]
            stack.append(states[stack[-1]][rule.origin.name][1])
    return found


def _complaint(token: Token, previous: Token, acceptable: set[str], spelled: dict[str, str]) -> str:
    found = "the end of the program" if token.type == END else show(token)
    if "SUBJECT" in acceptable:
        wanted = ["a statement" if "LET" in acceptable else "an expression"]
    elif "NUMBER" in acceptable:
        wanted = ["a pattern" if "NAME" in acceptable else "a number"]
    else:
        continuing = ("-", ".", "(", "[", "::") if "OPERATOR" in acceptable else ()
        wanted = [
            f"`{text}`" for text, name in sorted(spelled.items()) if name in acceptable and text not in continuing
        ]
        words = {"NAME": "a key" if "TEXT" in acceptable else "a name", "OPERATOR": "an operator"}
        wanted += [word for name, word in words.items() if name in acceptable]
    return f"expected {' or '.join(wanted)}, but found {found}{_advice(token, previous, acceptable)}"


def _advice(token: Token, previous: Token, acceptable: set[str]) -> str:
    for word in (token, previous):
        if word.type == "NAME" and word in _FOREIGN:
            return f"; rune writes `{word}` as `{_FOREIGN[word]}`"
    if token == "=" and "OPERATOR" in acceptable:
        return "; write `rebind x = …` to change a variable, `let x = …` to make one, or `==` to compare"
    if (token == "[" and "TEXT" in acceptable) or (previous, token) == ("]", ":"):
        return "; to set a key that is worked out, write `rebind m[key] = value`"
    if token == ":" and "SEMICOLON" in acceptable:
        return "; a map inside a block needs braces of its own"
    if token in (",", "}") and acceptable == {"COLON"}:
        return f"; only a pattern can leave a value out, so write {show(f'{previous}: {previous}')}"
    if token.type == "OPERATOR" and previous == "}":
        return "; a control form that begins a statement ends at its `}`, so put it in parentheses"
    if "NAME" in acceptable and token.type != "NAME" and token.isalpha():
        return ", which is a keyword"
    if "SEMICOLON" in acceptable and (token.line or 0) > (previous.line or 0):
        return f"; is a `;` missing at the end of line {previous.line}?"
    return did_you_mean(previous, _KEYWORDS) if previous.type == token.type == "NAME" else ""
