"""Between a program's typed values and the JSON that is stored. The annotations decide, and no class's path is kept."""

import json
import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, get_type_hints

import msgspec

from cell_engine.objects import field_names, is_model, mended, parts, spell_model
from cell_engine.values import freeze_given
from cell_model import Chunks, Noun, limits, plain
from cell_model.errors import Invalid

TYPE_FIELD = "type"


def encode(value: Any, what: str, limit: int = limits.VALUE_BYTES) -> Noun:
    """A frozen noun, which later changes to the value do not touch."""
    try:
        return freeze(spelled(value), what, limit)
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"{what} cannot be stored as JSON: {error}") from None


def freeze(value: Any, what: str, limit: int = limits.VALUE_BYTES) -> Noun:
    return freeze_given(value, Chunks(), limit, what)


def encode_result(value: Any) -> Any:
    """A step's effect has happened, so a result that cannot be stored is left for the worker to report as that."""
    try:
        return spelled(value)
    except (TypeError, ValueError, RecursionError):
        return value


def spelled(value: Any) -> Any:
    try:
        return msgspec.to_builtins(value, str_keys=True, enc_hook=_encode_other, order="deterministic")
    except TypeError:  # msgspec cannot sort a set whose items have no order, such as enums.
        return mended(value, msgspec.to_builtins(value, str_keys=True, enc_hook=_encode_other))


def decode(noun: Noun, annotation: Any, what: str) -> Any:
    try:
        return msgspec.convert(plain(noun), annotation, str_keys=True, dec_hook=_decode_other)
    except msgspec.ValidationError as error:
        raise Invalid(f"{what} does not fit its annotation: {error}") from None


def encode_as(value: Any, annotation: Any, what: str, limit: int = limits.VALUE_BYTES) -> Noun:
    """Encode a value that must be read back later, and refuse it now if it could not be."""
    noun = encode(value, what, limit)
    if annotation is not Any and (read := decode(noun, annotation, what)) != value:
        _require_every_field(value, read, plain(noun), what)
    return noun


def _require_every_field(given: Any, read: Any, stored: Any, what: str) -> None:
    """No class is stored, so an object of a subclass is read back as the class that the annotation names."""
    if field_names(read) and (lost := field_names(given) - field_names(read)):
        raise Invalid(
            f"{what} has a {type(given).__name__} where its annotation says {type(read).__name__}, so the field "
            f"`{min(lost)}` would be lost. Annotate it with the class that it has"
        )
    read_parts = parts(read, stored) or {}
    for key, part in (parts(given, stored) or {}).items():
        if key in read_parts and isinstance(stored[key], dict | list):
            _require_every_field(part, read_parts[key], stored[key], what)


def annotations_of(target: Callable[..., Any]) -> dict[str, Any]:
    try:
        hints = get_type_hints(target, include_extras=True)
        for hint in hints.values():
            msgspec.inspect.type_info(hint)
    except (NameError, TypeError) as error:
        raise Invalid(f"the annotations of `{target.__name__}` cannot be used to store its values: {error}") from None
    return hints


def return_annotation(function: Callable[..., Any]) -> Any:
    is_annotated = "return" in getattr(function, "__annotations__", ())
    return annotations_of(function)["return"] if is_annotated else Any


def schema_of(annotation: Any) -> str | None:
    """A JSON Schema that the values which fit an annotation meet, as text, or None if there is nothing to say."""
    try:
        text = json.dumps(msgspec.json.schema(annotation, schema_hook=_schema_of_other))
        schema = json.loads(text, object_hook=_loosened)
    except (TypeError, ValueError, RuntimeError, re.error):  # Not every type has one. The worker still checks.
        return None
    return json.dumps(schema, sort_keys=True, separators=(",", ":")) if schema else None


def _schema_of_other(kind: Any) -> dict[str, Any]:
    # The id makes the model's references point into its own definitions.
    return {**kind.model_json_schema(), "$id": f"urn:cell:{kind.__name__}"} if is_model(kind) else {"not": False}


def _loosened(schema: dict[str, Any]) -> dict[str, Any]:
    """Allow what `decode` allows. Prose and defaults are dropped, so that an edit to them makes no new version."""
    if isinstance(pattern := schema.get("pattern"), str):
        re.compile(pattern)  # A model's may be in another dialect.
    if schema.get("format") == "decimal":
        schema["type"] = ["number", "string"]
    if schema.get("uniqueItems") is True:
        del schema["uniqueItems"]
    for name in ("title", "description", "default"):
        if not isinstance(schema.get(name), dict):  # A map may be the schema of a field that has such a name.
            schema.pop(name, None)
    return schema


def _encode_other(value: Any) -> Any:
    if is_model(type(value)):
        return spell_model(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form; use a dataclass or a pydantic model")


def _decode_other(kind: Any, data: Any) -> Any:
    if not is_model(kind):
        return data
    if isinstance(data, dict) and TYPE_FIELD not in kind.model_fields:
        data.pop(TYPE_FIELD, None)
    return kind.model_validate_json(msgspec.json.encode(data))  # As JSON, even a strict model takes a date as text.


# Events that say what they are


def is_typed_event(value: Any) -> bool:
    return (is_dataclass(value) and not isinstance(value, type)) or is_model(type(value))


def type_name(kind: Any) -> str:
    """What an event of this class has as its "type". A class that has such a field says so with its default."""
    if is_dataclass(kind):
        default = next((field.default for field in fields(kind) if field.name == TYPE_FIELD), kind.__name__)  # type: ignore[union-attr]
    elif is_model(kind):
        default = kind.model_fields[TYPE_FIELD].default if TYPE_FIELD in kind.model_fields else kind.__name__
    else:
        raise Invalid(f"`receive` takes dataclasses, pydantic models and dicts, and {kind!r} is none of those")
    if not isinstance(default, str):
        raise Invalid(f"the field `type` of {kind.__name__} needs a default, which is what `receive` looks for")
    return default


def encode_event(value: Any) -> Noun:
    """A dataclass or a model is stored with its class's name, which `receive` matches."""
    noun = encode(value, "the event")
    return freeze({TYPE_FIELD: type(value).__name__, **plain(noun)}, "the event") if is_typed_event(value) else noun
