"""Walking a Python object side by side with its spelling in JSON."""

import sys
from collections import deque
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, NamedTuple

Key = str | int


class _StoredNames(NamedTuple):
    of_fields: dict[str, str]  # This gives the name under which each field of a model is stored.
    of_dumped: dict[str, str]  # This gives it for the names that pydantic writes and would not read back.


def is_model(kind: Any) -> bool:
    return "pydantic" in sys.modules and isinstance(kind, type) and issubclass(kind, sys.modules["pydantic"].BaseModel)


def parts(value: Any, spelled: Any) -> dict[Key, Any] | None:
    """The objects inside a value, by their keys in its spelling. It is None if the two cannot be lined up."""
    value = _without_root(value)
    if isinstance(spelled, list | tuple):
        is_in_order = isinstance(value, list | tuple | deque) and len(value) == len(spelled)
        return dict(enumerate(value)) if is_in_order else None
    if not isinstance(spelled, dict):
        return None
    if isinstance(value, Mapping):
        named = {_spelled_key(key): item for key, item in value.items()}
    elif is_dataclass(value):
        named = {field.name: getattr(value, field.name, None) for field in fields(value)}
    elif is_model(type(value)):
        named = {
            stored: getattr(value, name, None) for name, stored in _stored_names(value.__class__).of_fields.items()
        }
        named |= value.model_extra or {}
    else:
        return None
    return {key: item for key, item in named.items() if key in spelled}


def field_names(value: Any) -> set[str]:
    """The fields of a dataclass or a model. Anything else has none."""
    if is_dataclass(value):
        return {field.name for field in fields(value)}
    return {*type(value).model_fields} if is_model(type(value)) else set()


def _without_root(value: Any) -> Any:
    while getattr(type(value), "__pydantic_root_model__", False):
        value = value.root
    return value


def _spelled_key(key: Any) -> str:
    if type(key) is str:
        return key
    import msgspec  # It is slow to import, and most commands do without it.

    spelled: str = next(iter(msgspec.to_builtins({key: None}, str_keys=True, enc_hook=str)))
    return spelled


def spell_model(model: Any) -> Any:
    """A pydantic model in JSON's types, spelled alike in every process, and so that its class reads all of it back."""
    return mended(model, model.model_dump(mode="json", by_alias=True, round_trip=True))


def mended(value: Any, spelled: Any) -> Any:
    """A library's spelling of a value, with its sets sorted and its models' fields under names that are read back."""
    if type(value) is type(spelled) and not isinstance(spelled, list | tuple | dict):
        return spelled
    value = _without_root(value)
    if hasattr(value, "get_secret_value") and spelled == str(value) != value.get_secret_value():
        raise TypeError(
            f"a {type(value).__name__} would be stored as its mask, and history is no place for a secret. "
            "Read the secret inside the step that needs it"
        )
    if isinstance(value, set | frozenset) and isinstance(spelled, list):
        # Text hashes differently in each process, so the set's own order would not be the same after a restart.
        items = map(mended, value, spelled) if len(value) == len(spelled) else spelled
        return sorted(items, key=repr)
    if isinstance(spelled, dict) and is_model(type(value)) and (renamed := _stored_names(value.__class__).of_dumped):
        spelled = {renamed.get(name, name): item for name, item in spelled.items()}
    if isinstance(spelled, tuple):
        spelled = [*spelled]
    for key, part in (parts(value, spelled) or {}).items():
        spelled[key] = mended(part, spelled[key])
    return spelled


@lru_cache(maxsize=1024)
def _stored_names(kind: Any) -> _StoredNames:
    """A field may have one alias for writing and another for reading. It is stored under one that is read."""
    names = _StoredNames({}, {})
    for name, field in kind.model_fields.items():
        dumped, alias = field.serialization_alias or name, field.validation_alias or name
        read = [choice for choice in getattr(alias, "choices", [alias]) if isinstance(choice, str)]
        names.of_fields[name] = dumped if dumped in read or not read else read[0]
        if names.of_fields[name] != dumped:
            names.of_dumped[dumped] = names.of_fields[name]
    return names
