"""Source to tokens. Brackets are counted here, so too deep a program is refused before any tree is built."""

import json
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from math import isfinite
from typing import Any

from lark import Token

from cell_model import limits
from cell_model.errors import Limit
from cell_rune.compiler.semicolons import with_semicolons
from cell_rune.compiler.syntax import Refusal, show

END = "$END"
LITERALS = {"true": True, "false": False, "null": None}

_TOKEN = re.compile(
    r"""
      (?P<space>    \s++ | //[^\n]*+ | /\*.*?\*/ )
    | (?P<NAME>     [^\W\d]\w*+ )
    | (?P<NUMBER>   0[xX]\w*+ | \d[\d_]*+ (?:\.\d[\d_]*+)? (?:[eE][-+]\d)? \w*+ )
    | (?P<TEXT>     "(?:[^"\\\n]++|\\[^\n])*+" )
    | (?P<SUBJECT>  ~\w++ )
    | (?P<mark>     => | :: | \.\. | /\* | [-+*/%]= )
    | (?P<OPERATOR> [=!<>]= | && | \|\| | [+*/%<>] )
    | (?P<other>    . )
    """,
    re.VERBOSE | re.DOTALL,
)
_INTEGER = re.compile(r"0[xX][0-9a-fA-F]+(?:_[0-9a-fA-F]+)*|0|[1-9][0-9]*(?:_[0-9]+)*")
_FLOAT = re.compile(r"(?:0|[1-9][0-9]*(?:_[0-9]+)*)(?:\.[0-9]+(?:_[0-9]+)*)?(?:[eE][-+]?[0-9]+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_STRAYS = {
    '"': "this text is not closed on its line; write a line break as \\n",
    "'": "text stands in double quotes",
    "/*": "this comment is never closed",
    "#": "a comment begins with //",
    "&": "write `&&`, or `bit_and(a, b)`",
    "|": "write `||`, or `bit_or(a, b)`; a function is `fn(x) { … }`",
    **{f"{sign}=": f"there is no `{sign}=`; write `rebind x = x {sign} …`" for sign in "+-*/%"},
}


def tokens(source: str, spelled: dict[str, str]) -> Iterator[Token]:
    """The tokens of a source, and then END. `spelled` gives the terminal of each keyword and mark."""
    return with_semicolons(_classified(source, spelled))


def _classified(source: str, spelled: dict[str, str]) -> Iterator[Token]:
    opened: list[Token] = []
    previous = ""
    for token, following in pairwise(chain(_scan(source), [Token(END, "")])):
        if token.type == "NAME" and previous not in (".", "::") and following != ":":
            if token == "initial" and _declares_initial(previous, following) and not opened:
                token.type = "INITIAL"
            else:
                token.type = "LITERAL" if token in LITERALS else spelled.get(token, "NAME")
        elif token.type in ("mark", "other"):
            if token not in spelled:
                raise Refusal(token, _STRAYS.get(token, f"the character {token.value!r} has no meaning here"))
            token.type = spelled[token]
            _balance(token, opened)
        elif token.type == END and opened:
            raise Refusal(opened[-1], f"this `{opened[-1]}` is never closed; expected `{_CLOSERS[opened[-1]]}`")
        previous = token.value
        yield token


def _declares_initial(previous: str, following: Token) -> bool:
    """`initial` is a keyword only where it cannot be a variable."""
    return not previous or (
        previous in (";", "}") and (following.type in ("NAME", "NUMBER", "TEXT") or following == "{")
    )


def _scan(source: str) -> Iterator[Token]:
    line, line_start, end = 1, 0, (1, 1)
    for match in _TOKEN.finditer(source):
        text = match[0]
        if match.lastgroup != "space":
            column = match.start() - line_start + 1
            end = line, column + len(text)
            yield Token(match.lastgroup or "", text, line=line, column=column)
        elif "\n" in text:
            line += text.count("\n")
            line_start = match.start() + text.rindex("\n") + 1
    yield Token(END, "", line=end[0], column=end[1])


def _balance(token: Token, opened: list[Token]) -> None:
    if token in _CLOSERS:
        opened.append(token)
        if len(opened) > limits.NESTING:
            raise Refusal(token, f"the source is nested deeper than the limit of {limits.NESTING} levels", Limit)
    elif token in (")", "]", "}"):
        if not opened:
            raise Refusal(token, f"this `{token}` closes nothing")
        if token != _CLOSERS[opener := opened.pop()]:
            raise Refusal(
                token, f"expected `{_CLOSERS[opener]}` for the `{opener}` of line {opener.line}, not `{token}`"
            )


def value_of(token: Token) -> Any:
    """What a literal or a key stands for."""
    if token.type == "NUMBER":
        return _number(token)
    if token.type != "TEXT":
        return LITERALS[token] if token.type == "LITERAL" else token.value
    try:
        text = json.loads(token, strict=False)
    except json.JSONDecodeError:
        raise Refusal(token, r"this text has a bad escape; there are \" \\ \/ \b \f \n \r \t and \uXXXX") from None
    if _SURROGATE.search(text):
        raise Refusal(token, "this text holds a lone surrogate, which is not a character")
    return text


def _number(token: Token) -> int | float:
    if _INTEGER.fullmatch(token):
        if len(token) > 1000 or (integer := int(token, 0)) >= limits.INTEGER_BOUND:
            raise Refusal(token, "this integer is too large: its magnitude must be below 2^256")
        return integer
    if not _FLOAT.fullmatch(token):
        raise Refusal(token, f"{show(token)} is not a number; numbers look like 12, 1_000, 0xff, 2.5 and 1e-3")
    if not isfinite(number := float(token)):
        raise Refusal(token, "this float is too large to be finite")
    return number
