"""Source to tokens. Brackets are counted here, so too deep a program is refused before any tree is built."""

import json
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from math import isfinite
from typing import Any

from cell_model import limits
from cell_model.errors import Limit
from cell_rune.compiler.semicolons import with_semicolons
from cell_rune.compiler.soft_keywords import FORMS, with_soft_keywords
from cell_rune.compiler.syntax import CompileError, Template, Token, show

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
_PLACEHOLDER = re.compile(r"\$\{([^{}]*+)\}")
_FIRST_VARIABLE = re.compile(r"(?<![\w.])~?[^\W\d]\w*+(?!\s*\()")
_FIRST_CALL = re.compile(r"(?<![\w.])(?:uuid|random)(?=\(\))")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ADVICE_FOR_STRAY_MARKS = {
    '"': "this text is not closed on its line; write a line break as \\n",
    "'": "text stands in double quotes",
    **dict.fromkeys("“”„", "this is a curly quote; text stands in straight double quotes"),
    "`": "rune has no backticks; take out any Markdown fence, and put text in double quotes and join it with `+`",
    "?": "there is no `?`; write `if a { b } else { c }`, or `get(map, key, default)`",
    "/*": "this comment is never closed",
    "#": "a comment begins with //",
    "&": "write `&&`, or `bit_and(a, b)`",
    **{f"{sign}=": f"there is no `{sign}=`; write `rebind x = x {sign} …`" for sign in "+-*/%"},
}


def tokens(source: str, terminals: dict[str, str]) -> Iterator[Token]:
    """The tokens of a source, and then END. `terminals` gives the terminal of each keyword and mark."""
    classified = _classified(source, terminals)
    return with_semicolons(with_soft_keywords(classified) if any(word in source for word in FORMS) else classified)


def _classified(source: str, terminals: dict[str, str]) -> Iterator[Token]:
    opened: list[Token] = []
    previous = ""
    for token, following in pairwise(chain(_scan(source), [Token(END, "", 0, 0)])):
        kind, text = token.type, token.value
        if kind == "NAME":
            if previous in (".", "::") or following.value == ":":
                pass  # Any word can be a key.
            elif text == "import" and following.type == "TEXT":  # No variable can stand before a text.
                token.type = "IMPORT"
            elif text == "initial" and _declares_initial(previous, following) and not opened:
                token.type = "INITIAL"
            else:
                token.type = "LITERAL" if text in LITERALS else terminals.get(text, "NAME")
        elif kind in ("mark", "other"):
            if text not in terminals:
                raise CompileError(
                    token, _ADVICE_FOR_STRAY_MARKS.get(text, f"the character {text!r} has no meaning here")
                )
            token.type = terminals[text]
            _balance(token, opened)
        elif kind == END and opened:
            opener = opened[-1]
            raise CompileError(opener, f"this `{opener.value}` is never closed; expected `{_CLOSERS[opener.value]}`")
        token.previous, previous = previous, text
        yield token


def _declares_initial(previous: str, following: Token) -> bool:
    """`initial` is a keyword only where it cannot be a variable."""
    return not previous or (
        previous in (";", "}") and (following.type in ("NAME", "NUMBER", "TEXT") or following.value == "{")
    )


def _scan(source: str) -> Iterator[Token]:
    line, line_start, last = 1, 0, Token(END, "", 1, 1)
    for match in _TOKEN.finditer(source):
        kind, text = match.lastgroup or "", match[0]
        if kind != "space":
            yield (last := Token(kind, text, line, match.start() - line_start + 1))
        elif "\n" in text:
            line += text.count("\n")
            line_start = match.start() + text.rindex("\n") + 1
    yield Token(END, "", last.line, last.column + len(last.value))


def _balance(token: Token, opened: list[Token]) -> None:
    text = token.value
    if text in _CLOSERS:
        opened.append(token)
        if len(opened) > limits.NESTING:
            raise CompileError(token, f"the source is nested deeper than the limit of {limits.NESTING} levels", Limit)
    elif text in (")", "]", "}"):
        if not opened:
            raise CompileError(token, f"this `{text}` closes nothing")
        opener = opened.pop()
        if text != (closer := _CLOSERS[opener.value]):
            raise CompileError(
                token, f"expected `{closer}` for the `{opener.value}` of line {opener.line}, not `{text}`"
            )


def value_of(token: Token) -> Any:
    """What a literal or a key stands for."""
    if token.type == "NUMBER":
        return _number(token)
    if token.type != "TEXT":
        return LITERALS[token.value] if token.type == "LITERAL" else token.value
    try:
        text = json.loads(token.value, strict=False)
    except json.JSONDecodeError:
        raise CompileError(token, r"this text has a bad escape; there are \" \\ \/ \b \f \n \r \t and \uXXXX") from None
    if _SURROGATE.search(text):
        raise CompileError(token, "this text holds a lone surrogate, which is not a character")
    return _template(token, text) if "${" in token.value else text


def _template(token: Token, text: str) -> str:
    """The written text is searched, and not what it stands for, so that an escaped `$` is plainly meant as one."""
    template = Template(text)
    template.token = token
    template.placeholders = {
        inside.strip(): found[0]
        for inside in _PLACEHOLDER.findall(token.value)
        if (found := _FIRST_VARIABLE.search(inside) or _FIRST_CALL.search(inside))
    }
    return template if template.placeholders else text


def _number(token: Token) -> int | float:
    if _INTEGER.fullmatch(token.value):
        if len(token.value) > 1000 or (integer := int(token.value, 0)) >= limits.INTEGER_BOUND:
            raise CompileError(token, "this integer is too large: its magnitude must be below 2^256")
        return integer
    if not _FLOAT.fullmatch(token.value):
        raise CompileError(
            token, f"{show(token.value)} is not a number; numbers look like 12, 1_000, 0xff, 2.5 and 1e-3"
        )
    if not isfinite(number := float(token.value)):
        raise CompileError(token, "this float is too large to be finite")
    return number
