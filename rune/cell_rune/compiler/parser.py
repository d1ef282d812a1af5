"""Tokens to a syntax tree. Each node is built as its rule is reduced, so nothing here recurses."""

from pathlib import Path
from typing import Any

from lark import Lark, Transformer, Tree

from cell_rune.compiler.lalr import Table, Unexpected
from cell_rune.compiler.lexer import END, tokens, value_of
from cell_rune.compiler.syntax import CompileError, Node, Place, Template, Token, did_you_mean, show

_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / %")
PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}

_KEYWORDS = ("let", "rebind", "return", "match", "while", "for", "loop", "try", "if", "fn", "initial")
_FROM_OTHER_LANGUAGES = {
    "and": "&&",
    "or": "||",
    "not": "!",
    "elif": "else if",
    "var": "let",
    "const": "let",
    "def": "fn",
    "function": "fn",
    "throw": "fail(…)",
    "raise": "fail(…)",
}
# Each key is the last good token and the unexpected one after it. None stands for any token.
_ADVICE_BY_TOKENS = {
    ("await", None): "rune needs no `await`: an act waits by itself",
    ("mut", None): "rune needs no `mut`: `rebind` changes any variable",
    ("==", "="): "rune compares with `==`",
    ("!=", "="): "rune compares with `!=`",
    (None, "=>"): "`=>` follows the pattern of an arm, and a function is `fn(x) { … }`",
    (None, ".."): "`..` only spreads; a run of numbers is `range(from, to)`",
}


def _at(place: Place, kind: str, *parts: Any) -> Node:
    return Node(kind, place.line, place.column, parts)


class _Builder(Transformer[Token, Node]):
    """A rule without a method begins with a token, which gives its position; the rest are its parts."""

    def __default__(self, data: str, children: list[Any], meta: Any) -> Any:
        if data.startswith("_"):  # Lark splices these into their parent.
            return Tree(data, children)
        return _at(children[0], data.rstrip("_"), *children[1:])

    def start(self, children: list[Any]) -> Node:
        return self.block([Node("", 1, 1, ()), *children, children[-1] if children else Node("", 1, 1, ())])

    def block(self, children: list[Any]) -> Node:
        """Its parts are the statements, the expression that gives its value if any, and where it ends."""
        opener, *items, closer = children
        last = items[-1] if items else None
        gives = isinstance(last, Node) and last.kind not in ("let", "rebind", "initial", "import", "declaration")
        statements = [item for item in items[: -1 if gives else None] if isinstance(item, Node)]
        return _at(opener, "block", statements, last if gives else None, last or closer)

    def bare_block(self, children: list[Any]) -> Node:
        opener, first, *others = children
        if len(others) == 1 and isinstance(first, Node) and first.kind == "name":
            (name,) = first.parts
            braced, pair = show(f"{{{name}}}"), show(f"{{{name}: {name}}}")
            raise CompileError(
                opener, f"{braced} could be a map or a block; write {pair} for a map, or {show(name)} alone"
            )
        return self.block(children)

    def chain(self, children: list[Any]) -> Node:
        operands: list[Node] = [children[0]]
        signs: list[Token] = []

        def reduce_to(level: int) -> None:
            while signs and PRECEDENCE[signs[-1].value] >= level:
                sign, right = signs.pop(), operands.pop()
                kind = "logic" if sign.value in ("&&", "||") else "binary"
                operands[-1] = Node(kind, sign.line, sign.column, (sign.value, operands[-1], right))

        for sign, operand in zip(children[1::2], children[2::2], strict=True):
            reduce_to(PRECEDENCE[sign.value])
            signs.append(sign)
            operands.append(operand)
        reduce_to(0)
        return operands[0]

    def unary(self, children: list[Any]) -> Node:
        sign, operand = children
        if sign.value == "-" and operand.kind == "constant" and type(operand.parts[0]) in (int, float):
            return _at(sign, "constant", -operand.parts[0])
        return _at(sign, "unary", "negate" if sign.value == "-" else "not", operand)

    def negative(self, children: list[Any]) -> Node:
        return _at(children[0], "constant", -value_of(children[1]))

    def constant(self, children: list[Any]) -> Node:
        return _at(children[0], "constant", value_of(children[0]))

    def name(self, children: list[Any]) -> Node:
        return _at(children[0], "name", children[0].value)

    def subject(self, children: list[Any]) -> Node:
        return _at(children[0], "subject", children[0].value)

    def host(self, children: list[Any]) -> Node:
        if children[0].value != "host":
            raise CompileError(children[0], "only `host` can stand before `::`")
        return _at(children[0], "host", children[1].value)

    def field(self, children: list[Any]) -> Node:
        return _at(children[1], "index", children[0], self.constant(children[1:]))

    def index(self, children: list[Any]) -> Node:
        return _at(children[1], "index", children[0], children[2])

    def call(self, children: list[Any]) -> Node:
        return _at(children[0], "call", children[0], children[1:])

    def declaration(self, children: list[Any]) -> Node:
        return _at(children[0], "declaration", children[0].value, *children[1:])

    def import_(self, children: list[Any]) -> Node:
        keyword, path, *naming = children
        if not naming or naming[0].value != "as":
            raise CompileError(keyword, 'an import gives its file a name, as in `import "money.rune" as money;`')
        return _at(keyword, "import", str(value_of(path)), naming[1].value)

    def parameters(self, children: list[Any]) -> list[Node]:
        return children

    def arm(self, children: list[Any]) -> list[Any]:
        return children

    def pair(self, children: list[Any]) -> Node:
        return _at(children[0], "pair", value_of(children[0]), children[1])

    def shorthand(self, children: list[Any]) -> Node:
        return self.pair([children[0], self.name(children)])

    def alternatives(self, children: list[Any]) -> Node:
        return _at(children[0], "alternatives", *children)

    def list_(self, children: list[Any]) -> Node:
        opener, *items = children
        if all(map(_is_foldable, items)):
            return _at(opener, "constant", [item.parts[0] for item in items])
        return _at(opener, "list", *items)

    def map_(self, children: list[Any]) -> Node:
        opener, *entries, _ = children
        _refuse_repeats(entries)
        if not entries and opener.previous == "=>":
            return _at(opener, "empty_arm")
        if all(map(_is_foldable, entries)):
            return _at(opener, "constant", dict(sorted((each.parts[0], each.parts[1].parts[0]) for each in entries)))
        return _at(opener, "map", *entries)

    def map_pattern(self, children: list[Any]) -> Node:
        _refuse_repeats(children[1:-1])
        return _at(children[0], "map_pattern", *children[1:-1])


def _is_foldable(node: Node) -> bool:
    """Whether an item or an entry can be part of a constant. A template cannot, since lowering must still see it."""
    if node.kind == "pair":
        return type(node.parts[0]) is not Template and _is_foldable(node.parts[1])
    return node.kind == "constant" and type(node.parts[0]) is not Template


def _refuse_repeats(entries: list[Node]) -> None:
    seen = set()
    for entry in entries:
        if entry.kind == "spread":
            continue
        if entry.parts[0] in seen:
            raise CompileError(entry, f"the key {show(entry.parts[0])} is written twice")
        seen.add(entry.parts[0])


def _build_grammar() -> tuple[Table, dict[str, str]]:
    """The parse table, and the terminal of each keyword and mark."""
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    lark = Lark(grammar, parser="lalr", lexer="basic", transformer=_Builder())
    return Table(lark), {terminal.pattern.value: terminal.name for terminal in lark.terminals}


# It is built at import, so that threads which first compile at the same moment do not each build it.
_GRAMMAR = _build_grammar()


def parse(source: str) -> Node:
    table, terminals = _GRAMMAR
    try:
        tree: Node = table.parse(tokens(source, terminals))
    except Unexpected as error:
        token, previous, acceptable = error.token, error.previous, error.acceptable
        found = "the end of the program" if token.type == END else show(token.value)
        problem = f"expected {_expected(acceptable, terminals)}, but found {found}"
        raise CompileError(token, problem + _advice(token, previous, acceptable)) from None
    return tree


def _expected(acceptable: set[str], terminals: dict[str, str]) -> str:
    if "SUBJECT" in acceptable:
        return "a statement" if "LET" in acceptable else "an expression"
    if "NUMBER" in acceptable:
        return "a pattern" if "NAME" in acceptable else "a number"
    # Marks that would only make the last expression or pattern longer are seldom what was meant.
    unlikely = ("-", ".", "(", "[", "::") if "OPERATOR" in acceptable else ("|",)
    wanted = [f"`{text}`" for text, name in sorted(terminals.items()) if name in acceptable and text not in unlikely]
    words = {"NAME": "a key" if "TEXT" in acceptable else "a name", "OPERATOR": "an operator"}
    return " or ".join(wanted + [word for name, word in words.items() if name in acceptable])


def _advice(token: Token, previous: Token, acceptable: set[str]) -> str:
    text = token.value
    for word in (token, previous):
        if word.type == "NAME" and word.value in _FROM_OTHER_LANGUAGES:
            return f"; rune writes `{word.value}` as `{_FROM_OTHER_LANGUAGES[word.value]}`"
    if previous.value == "f" and token.type == "TEXT":
        return '; rune fills nothing into text, so join it with `+`, as in `"order-" + text(n)`'
    for pair in ((previous.value, text), (previous.value, None), (None, text)):
        if pair in _ADVICE_BY_TOKENS and (pair[0] or previous.type in ("NAME", "NUMBER")):
            return f"; {_ADVICE_BY_TOKENS[pair]}"
    if previous.value == "import":
        return '; an import is written `import "money.rune" as money;`'
    if text == "=" and "OPERATOR" in acceptable:
        return "; write `rebind x = …` to change a variable, `let x = …` to make one, or `==` to compare"
    if text == "|":
        return "; `|` stands only between patterns. Write `||`, or `bit_or(a, b)`; a function is `fn(x) { … }`"
    if text == "||" and "VBAR" in acceptable:
        return "; a single `|` stands between patterns"
    if (text == "[" and "TEXT" in acceptable) or (previous.value, text) == ("]", ":"):
        return "; to set a key that is worked out, write `rebind m[key] = value`"
    if text in (":", ",") and "SEMICOLON" in acceptable and (text == ":" or previous.previous == "{"):
        return "; a map inside a block needs braces of its own"
    if token.type == "OPERATOR" and previous.value == "}":
        return "; a control form that begins a statement ends at its `}`, so put it in parentheses"
    if "NAME" in acceptable and token.type != "NAME" and text.isalpha():
        return ", which is a keyword"
    if "SEMICOLON" in acceptable and token.line > previous.line:
        return f"; is a `;` missing at the end of line {previous.line}?"
    return did_you_mean(previous.value, _KEYWORDS) if previous.type == token.type == "NAME" else ""
