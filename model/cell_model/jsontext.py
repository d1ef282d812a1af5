"""Nouns as JSON text."""

import json
import re
from math import isfinite
from typing import Any, NoReturn

from cell_model import limits
from cell_model.errors import Invalid, Limit
from cell_model.freezing import measure
from cell_model.packing import Noun
from cell_model.trees import plain

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}]|NaN|-?Infinity|-?\d++[.eE][-+.eE\d]*+|\d++')
_SURROGATE = re.compile("[\ud800-\udfff]")
# What people write where JSON's parser stops, and what to tell them. The first that matches there is the cause.
_CAUSES = {
    r"```|~~~": "this is a Markdown fence; keep only the JSON between the fences",
    r"//|/\*|#": "this is a comment, and JSON has none; take it out",
    r"'": "JSON puts text and keys in double quotes, not single ones",
    r"[“”„‘’]": "this is a curly quote; JSON needs a straight one",  # noqa: RUF001
    r"(True|False|None)\b": "JSON writes true, false and null, in lower case",
}


def parse_json(text: str, depth: int = limits.NESTING, *, advise: bool = True) -> Noun:
    """The plain noun that a JSON text spells. A leading byte order mark is ignored.

    Without `advise`, an error has only the parser's own words. A program can catch those and keep them in its state,
    so they must not change when the advice does.
    """
    text = text.removeprefix("\ufeff")
    try:
        value = json.loads(text, object_pairs_hook=_map)
        measure(value, depth)
    except json.JSONDecodeError as error:
        offset, problem = _where_it_stopped(text, error)
        raise _invalid(text, offset, _cause(text, offset, problem) if advise else problem) from None
    except Invalid as error:
        raise _locate(text) or error from None
    except RecursionError:
        raise Limit(f"the value is nested deeper than the limit of {limits.NESTING} levels") from None
    except ValueError:  # Python will not read an integer of thousands of digits.
        raise Limit("the value holds an integer past the limit: its magnitude must be below 2^256") from None
    return value


def to_json(value: Noun) -> str:
    """Compact JSON, with keys in order and text unescaped."""
    return json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"), default=_refuse)


def _refuse(value: Any) -> NoReturn:
    raise Invalid(f"a value of type {type(value).__name__} is not a noun, and has no JSON form")


def _map(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise Invalid("a key is repeated")
    return result


def _where_it_stopped(text: str, error: json.JSONDecodeError) -> tuple[int, str]:
    """The offset and the problem. A history must replay on any Python, and 3.13 has new ones for a trailing comma."""
    if "trailing comma" in error.msg:
        rest = text[error.pos + 1 :].lstrip()
        expected = "value" if rest.startswith("]") else "property name enclosed in double quotes"
        return len(text) - len(rest), f"expecting {expected}"
    return error.pos, error.msg.removesuffix(" at").removesuffix(" starting").lower()


def _cause(text: str, offset: int, problem: str) -> str:
    """Why the parser stopped at `offset`, if that is a common mistake. Otherwise it is the parser's `problem`."""
    before, rest = text[:offset].rstrip(), text[offset:]
    if not text.strip():
        return "it is empty; JSON writes no value as null"
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "JSON allows no comma after the last item; take it out"
    if not problem.startswith(("expecting", "extra data")):
        return problem
    for pattern, cause in _CAUSES.items():
        if re.match(pattern, rest):
            return cause
    if not rest:
        return "it ends before its brackets are closed"
    if rest[0].isdigit() and text[offset - 1 : offset] == "0":
        return "a number cannot begin with 0; put a code such as a postcode in double quotes"
    if problem == "extra data" and "\n" in text[len(before) : offset]:
        return "a second value begins here, and only one is expected"
    if rest[0].isalpha() and problem.startswith(("expecting value", "expecting property")):
        return "text and keys need double quotes"
    return problem


def _locate(text: str) -> Invalid | None:
    """Find the first thing that Python's parser lets pass and a noun cannot hold. That parser gives no positions."""
    open_maps: list[set[str]] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "{":
            open_maps.append(set())
        elif token == "}":
            open_maps.pop()
        elif match[1]:
            string = json.loads(match[1]) if "\\" in token else match[1][1:-1]
            if _SURROGATE.search(string):
                return _invalid(text, match.start(), "this text holds a lone surrogate")
            if match[2]:
                if string in open_maps[-1]:
                    return _invalid(text, match.start(), f"the key {match[1][:60]} is repeated")
                open_maps[-1].add(string)
        elif not token.isdigit() and not isfinite(float(token)):
            return _invalid(text, match.start(), f"{token[:60]} is not a finite number")
    return None


def _invalid(text: str, offset: int, problem: str) -> Invalid:
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    return Invalid(f"invalid JSON at line {line}, column {column}: {problem}", line=line, column=column)
