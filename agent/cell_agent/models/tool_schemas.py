"""Tools' schemas in a form that every provider accepts.

The model sees the result, which may allow more than the original. Policy checks a call against the original.
"""

from typing import Any

Schema = dict[str, Any]

COMBINATORS = ("allOf", "anyOf", "oneOf")
REFUSED_AT_TOP = (*COMBINATORS, "$ref", "enum", "const", "not", "if", "then", "else")
HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
HOLD_SCHEMAS = (*COMBINATORS, "items", "prefixItems", "additionalProperties")


def acceptable(schema: Schema) -> Schema:
    """Return one plain object at the top, with `properties` in every object and `items` in every array."""
    properties, required = _fields(schema, schema, frozenset())
    top = {key: value for key, value in schema.items() if key not in (*REFUSED_AT_TOP, "required")}
    top |= {"type": "object", "properties": properties} | ({"required": required} if required else {})
    completed: Schema = _completed(top)
    return completed


def _fields(schema: Any, root: Schema, followed: frozenset[str]) -> tuple[Schema, list[str]]:
    """Return the properties that any alternative of a schema has, and the names that all of them require."""
    if not isinstance(schema, dict):
        return {}, []
    properties: Schema = dict(_member(schema, "properties", dict))
    required = [name for name in _member(schema, "required", list) if isinstance(name, str)]
    groups = [[part] for part in _member(schema, "allOf", list)]
    groups += [_member(schema, "anyOf", list), _member(schema, "oneOf", list)]
    if (reference := _member(schema, "$ref", str)).startswith("#/") and reference not in followed:
        followed |= {reference}
        groups.append([_target(reference, root)])
    for group in filter(None, groups):
        alternatives = [_fields(part, root, followed) for part in group]
        for offered, _ in alternatives:
            for name, field in offered.items():
                if properties.setdefault(name, field) != field:
                    properties[name] = {"anyOf": [properties[name], field]}
        demands = [names for _, names in alternatives]
        required += [name for name in demands[0] if all(name in names for names in demands)]
    return properties, list(dict.fromkeys(required))


def _member(schema: Schema, key: str, kind: type) -> Any:
    """A server's schema may be malformed, and one such tool must not stop the others."""
    return schema[key] if isinstance(schema.get(key), kind) else kind()


def _target(reference: str, root: Schema) -> Schema:
    for step in reference.split("/")[1:]:
        root = _member(root, step.replace("~1", "/").replace("~0", "~"), dict)
    return root


def _completed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_completed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    result = schema | {key: _completed(schema[key]) for key in HOLD_SCHEMAS if key in schema}
    for key in schema.keys() & HOLD_NAMED_SCHEMAS:
        result[key] = {name: _completed(part) for name, part in _member(schema, key, dict).items()}
    types = _member(schema, "type", list) or [schema.get("type")]
    if "object" in types:
        result.setdefault("properties", {})
    if "array" in types:
        result.setdefault("items", {})
    return result
