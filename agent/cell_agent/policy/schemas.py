"""JSON Schema, for the pack's tables and for tools' arguments."""

from typing import Any

import cell

TEXT = {"type": "string", "minLength": 1}
TEXTS = {"type": "array", "items": TEXT}


def record(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    """Return the schema of an object with these fields and no others."""
    return {
        "type": "object",
        "properties": required | optional,
        "required": [*required],
        "additionalProperties": False,
    }


def fault(schema: dict[str, Any], value: Any, name: str) -> str | None:
    """Say what is wrong with the value called `name`, if anything."""
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    try:
        kind = validators.validator_for(schema, Draft202012Validator)
        # With no registry of its own, the library would fetch any address that a foreign schema refers to.
        error = exceptions.best_match(kind(schema, registry=Registry()).iter_errors(value))
    except Exception as failure:  # A schema from elsewhere can be broken in any way.
        return f"{name} cannot be checked against the schema ({type(failure).__name__})"
    if error is None:
        return None
    known = f"; the fields are {', '.join(fields)}" if (fields := _fields(error.schema)) else ""
    return f"{name}{error.json_path[1:]}: {error.message}{known}"


def _fields(schema: Any) -> list[str]:
    return [*schema.get("properties", ())] if isinstance(schema, dict) else []


def check(schema: dict[str, Any], table: Any, name: str) -> None:
    if found := fault(schema, table, name):
        raise cell.Invalid(found)
