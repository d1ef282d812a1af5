"""JSON Schemas of answers, from their declared types."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from cell_engine.answers import Fields

Schema = dict[str, Any]

SCALARS: dict[Any, Schema] = {
    Any: {},
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"type": "string", "format": "binary"},
}


class Schemas:
    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}  # Each answer and each row is described once, under its class's name.
        self._names: dict[type[Fields], str] = {}

    def of(self, kind: Any) -> Schema:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin in (UnionType, Union):
            return {"anyOf": [self.of(option) for option in arguments]}
        if origin is list:
            return {"type": "array", "items": self.of(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        if kind in SCALARS:
            return SCALARS[kind]
        if kind not in self._names:
            # Classes of different modules may have one name, and must not be described by one schema.
            namesakes = sum(other.__name__ == kind.__name__ for other in self._names)
            name = self._names[kind] = f"{kind.__name__}.{namesakes + 1}" if namesakes else kind.__name__
            self.named[name] = self._object(kind)
        return {"$ref": f"#/components/schemas/{self._names[kind]}"}

    def _object(self, kind: type[Fields]) -> Schema:
        types = kind.field_types
        return {
            "type": "object",
            "description": kind.__doc__ or "",
            "properties": {name: self.of(field) for name, field in types.items()},
            # A user's value may be left out, or be named by its particle if it is large.
            "required": [
                name for name, field in types.items() if field is not Any and name not in kind.optional_fields
            ],
        }
