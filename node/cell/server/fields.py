"""The fields of a body or a query. One declaration both checks a request and describes it in OpenAPI."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from cell_model.errors import Invalid
from cell_model.jsontext import parse_json

REQUIRED: Any = object()
# A field with this default is left out unless it is given. It is for where null is a value like any other.
ABSENT: Any = object()


class Field(NamedTuple):
    """`kind` is str, int, float, bool, list, list[str], dict, dict[str, str], or object for any JSON value."""

    kind: Any
    default: Any = REQUIRED
    about: str = ""
    least: float | None = None
    most: float | None = None


Fields = Mapping[str, Field]

# Each kind: its name in a refusal, the types that it takes, and its schema.
KINDS: dict[Any, tuple[str, tuple[type, ...], dict[str, Any]]] = {
    str: ("text", (str,), {"type": "string"}),
    int: ("a whole number", (int,), {"type": "integer"}),
    float: ("a number", (int, float), {"type": "number"}),
    bool: ("true or false", (bool,), {"type": "boolean"}),
    list: ("a list", (list,), {"type": "array", "items": {}}),
    list[str]: ("a list of texts", (list,), {"type": "array", "items": {"type": "string"}}),
    dict[str, str]: ("an object of texts", (dict,), {"type": "object", "additionalProperties": {"type": "string"}}),
    dict: ("a JSON object", (dict,), {"type": "object"}),
}


def read_body(fields: Fields, given: Any) -> dict[str, Any]:
    """The fields with their defaults filled in. A null stands for a field that is not given."""
    if type(given) is not dict:
        raise Invalid(f"expected a JSON object{_listing(fields)}")
    if unknown := given.keys() - fields.keys():
        raise Invalid(f"there is no field {min(unknown)[:60]!r}; expected a JSON object{_listing(fields)}")
    found = {}
    for name, field in fields.items():
        value = given.get(name)
        if field.kind is object and name in given:
            found[name] = value
        elif value is not None:
            found[name] = _checked(name, field, value)
        elif field.default is REQUIRED:
            raise Invalid(f"the field `{name}` is missing")
        elif field.default is not ABSENT:
            found[name] = field.default
    return found


def read_query(fields: Fields, given: Mapping[str, str]) -> dict[str, Any]:
    """Whatever is not text is spelled as in JSON. A bare flag is true."""
    values: dict[str, Any] = {}
    for name in fields.keys() & given.keys():
        text, kind = given[name], fields[name].kind
        if kind is bool:
            values[name] = {"": True, "1": True, "true": True, "0": False, "false": False}.get(text.lower(), text)
        elif text:
            values[name] = text
            if kind is not str:
                with suppress(Invalid):  # What is not JSON stays text, which `read_body` then refuses.
                    values[name] = parse_json(text)
    return read_body(fields, values)


def _checked(name: str, field: Field, value: Any) -> Any:
    wanted, types, _ = KINDS[field.kind]
    if type(value) not in types or (field.kind == list[str] and not all(type(item) is str for item in value)):
        raise Invalid(f"`{name}` must be {wanted}")
    if field.least is not None and value < field.least:
        raise Invalid(f"`{name}` must be at least {field.least:,}")
    if field.most is not None and value > field.most:
        raise Invalid(f"`{name}` must be at most {field.most:,}")
    return value


def _listing(fields: Fields) -> str:
    return f" with the fields {', '.join(fields)}" if fields else " with no fields"


def schema(field: Field) -> dict[str, Any]:
    default = None if field.default in (REQUIRED, ABSENT) else field.default
    facts = {"description": field.about or None, "default": default, "minimum": field.least, "maximum": field.most}
    kind = {} if field.kind is object else KINDS[field.kind][2]
    return kind | {name: fact for name, fact in facts.items() if fact is not None}
