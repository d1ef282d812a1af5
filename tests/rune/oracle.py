"""A slow, obvious evaluator of syntax trees, for the part of rune that generated programs use.

It copies on every update, and recurses freely. A fault of the runtime's own has the reason "error:".
"""

import operator
from collections import ChainMap
from math import isfinite

from cell_rune.compiler.parser import parse


class Failed(Exception):
    pass


class Erred(Failed):
    """An error of the program's own."""


class Returned(Exception):
    pass


class Broke(Exception):
    pass


class Continued(Exception):
    pass


def need(holds):
    if not holds:
        raise Erred("error:")


def typed(value, *types):
    need(type(value) in types)
    return value


def equal(a, b):
    if type(a) is list and type(b) is list:
        return len(a) == len(b) and all(map(equal, a, b))
    if type(a) is dict and type(b) is dict:
        return a.keys() == b.keys() and all(equal(a[key], b[key]) for key in sorted(a))
    return (type(a) is bool) == (type(b) is bool) and a == b


ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "%": operator.mod}
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def binary(sign, a, b):
    if sign in ("==", "!="):
        return equal(a, b) == (sign == "==")
    numbers = {type(a), type(b)} <= {int, float}
    if sign in ORDERS:
        need(numbers or type(a) is type(b) is str)
        return ORDERS[sign](a, b)
    if sign == "+" and type(a) is type(b) in (str, list):
        return a + b
    need(numbers and (sign not in "/%" or b != 0))
    result = ARITHMETIC[sign](a, b)
    need(abs(result) < 2**256 if type(result) is int else isfinite(result))
    return result


def index(whole, key):
    if type(whole) is dict:
        need(typed(key, str) in whole)
    else:
        need(-len(typed(whole, list, str)) <= typed(key, int) < len(whole))
    return whole[key]


def updated(whole, keys, value):
    if not keys:
        return value
    key, *rest = keys
    part = None if type(whole) is dict and not rest and type(key) is str else index(whole, key)
    copy = typed(whole, list, dict).copy()
    copy[key] = updated(part, rest, value)
    return copy


def fold(items, total, function):
    for item in typed(items, list):
        total = function(total, item)
    return total


def fail(reason):
    raise Failed(reason)


def sort_by(items, function):
    keys = [function(item) for item in typed(items, list)]
    need({type(key) for key in keys} <= {int, float} or {type(key) for key in keys} == {str})
    return [items[at] for at in sorted(range(len(items)), key=keys.__getitem__)]


BUILTINS = {
    "len": lambda value: len(typed(value, list, dict, str)),
    "push": lambda items, item: [*typed(items, list), item],
    "get": lambda pairs, key, default: typed(pairs, dict).get(typed(key, str), default),
    "has": lambda pairs, key: typed(key, str) in typed(pairs, dict),
    "remove": lambda pairs, key: {k: v for k, v in typed(pairs, dict).items() if k != key},
    "values": lambda pairs: [pairs[key] for key in sorted(typed(pairs, dict))],
    "slice": lambda items, start, stop: typed(items, list, str)[typed(start, int) : typed(stop, int)],
    "range": lambda stop: list(range(typed(stop, int))),
    "reverse": lambda items: typed(items, list, str)[::-1],
    "text": lambda number: str(typed(number, int, float)),
    "map": lambda items, function: [function(item) for item in typed(items, list)],
    "filter": lambda items, function: [item for item in typed(items, list) if typed(function(item), bool)],
    "any": lambda items, function: any(typed(function(item), bool) for item in typed(items, list)),
    "all": lambda items, function: all(typed(function(item), bool) for item in typed(items, list)),
    "starts_with": str.startswith,
    "fold": fold,
    "sort_by": sort_by,
    "fail": fail,
}


EFFECTS = "the effects so far"  # In every scope, under a name that no program can write.


def evaluate(source, event):
    """The state, or None after a fault; and what was emitted."""
    emitted, effects = [], []

    def host(value):
        effects.append(fail("refused: bad") if value == "bad" else value)
        return value

    scope = ChainMap({**BUILTINS, "emit": emitted.append, "host": host, "event": event, EFFECTS: effects})
    try:
        return [value_of(parse(source), scope)], emitted
    except Returned as returned:
        return [returned.args[0]], emitted
    except Failed:
        return None, emitted


def matches(pattern, value, scope):
    kind, parts = pattern.kind, pattern.parts
    if kind == "name":
        scope[parts[0]] = value
        return True
    if kind == "constant":
        return equal(value, parts[0])
    if kind == "alternatives":
        return any(matches(part, value, scope) for part in parts)
    if kind == "map_pattern":
        pairs = [pair.parts for pair in parts]
        return type(value) is dict and all(key in value and matches(part, value[key], scope) for key, part in pairs)
    if type(value) is not list:
        return False
    if parts and parts[-1].kind == "rest":
        value, parts = [*value[: len(parts) - 1], value[len(parts) - 1 :]], [*parts[:-1], parts[-1].parts[0]]
    return len(value) == len(parts) and all(matches(*pair, scope) for pair in zip(parts, value, strict=True))


def closure(parameters, body, captured):
    def function(*arguments):
        scope = ChainMap({}, captured)
        need(all(matches(*pair, scope) for pair in zip(parameters, arguments, strict=True)))
        try:
            return value_of(body, scope)
        except Returned as returned:
            return returned.args[0]

    return function


def repeat(body, scopes):
    for scope in scopes:
        try:
            value_of(body, scope)
        except Continued:
            pass
        except Broke:
            break


def value_of(node, scope):
    def of(child):
        return value_of(child, scope)

    match node.kind, *node.parts:
        case "constant", value:
            return value
        case "name", name:
            return scope[name]
        case "binary", sign, left, right:
            return binary(sign, of(left), of(right))
        case "unary", op, operand:
            return -typed(of(operand), int, float) if op == "negate" else not typed(of(operand), bool)
        case "logic", sign, left, right:
            return typed(of(right), bool) if typed(of(left), bool) == (sign == "&&") else sign == "||"
        case "index", whole, key:
            return index(of(whole), of(key))
        case "list", *items:
            parts = [of(item.parts[0]) if item.kind == "spread" else [of(item)] for item in items]
            return [item for part in parts for item in typed(part, list)]
        case "map", *entries:
            parts = [of(e.parts[0]) if e.kind == "spread" else {e.parts[0]: of(e.parts[1])} for e in entries]
            return {key: value for part in parts for key, value in typed(part, dict).items()}
        case "call", callee, arguments:
            return of(callee)(*map(of, arguments))
        case "function", parameters, body:
            return closure(parameters, body, dict(scope))
        case "declaration", name, parameters, body:
            captured = dict(scope)
            scope[name] = captured[name] = closure(parameters, body, captured)
        case "block", statements, value, _:
            scope = scope.new_child()
            for statement in statements:
                of(statement)
            return of(value) if value else None
        case "let", pattern, value:
            need(matches(pattern, of(value), scope))
        case "rebind", place, value:
            path = []
            while place.kind == "index":
                place, path = place.parts[0], [place.parts[1], *path]
            *keys, value = map(of, [*path, value])
            home = next(names for names in scope.maps if place.parts[0] in names)
            home[place.parts[0]] = updated(home[place.parts[0]], keys, value)
        case "if", *parts:
            for condition, body in zip(parts[::2], parts[1::2], strict=False):
                if typed(of(condition), bool):
                    return of(body)
            return of(parts[-1]) if len(parts) % 2 else None
        case "match", subject, *arms:
            value = of(subject)
            for pattern, *guards, body in arms:
                inner = scope.new_child()
                if matches(pattern, value, inner) and all(typed(value_of(each, inner), bool) for each in guards):
                    return value_of(body, inner)
            need(False)
        case "try", body, name, recovery:
            before = len(scope[EFFECTS])
            try:
                return of(body)
            except Failed as failed:
                if isinstance(failed, Erred) and len(scope[EFFECTS]) > before:
                    raise
                return value_of(recovery, scope.new_child({name.value: failed.args[0]}))
        case "while", condition, body:
            repeat(body, (scope for _ in iter(lambda: typed(of(condition), bool), False)))
        case "for", name, items, body:
            repeat(body, (scope.new_child({name.parts[0]: item}) for item in typed(of(items), list)))
        case "return", value:
            raise Returned(of(value))
        case ("break",):
            raise Broke
        case ("continue",):
            raise Continued
        case _:
            raise NotImplementedError(node.kind)
