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


def parse_json(text: str, depth: int = limits.NESTING) -> Noun:
    """The plain noun that a JSON text spells. A leading byte order mark is ignored."""
    text = text.removeprefix("\ufeff")
    try:
        value = json.loads(text, object_pairs_hook=_map)
        measure(value, depth)
    except json.JSONDecodeError as error:
        raise _invalid(text, error.pos, error.msg.removesuffix(" at").removesuffix(" starting").lower()) from None
    except Invalid as error:
        raise _locate(text) or error from None
    except RecursionError:
        raise Limit(f"the value is nested deeper than the limit of {limits.NESTING} levels") from None
    except ValueError:  # Python will not read an integer of thousands of digits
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
