"""Values that a Python program gives as events, outcomes and states.

Beside JSON's own types, it may give anything that has one plain JSON spelling: an enum, a tuple, a dataclass, a
pydantic model, a `Decimal`, a date or a time, or a `UUID`. A set and bytes have no such spelling, and are refused.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from cell_engine.objects import is_model, spell_model
from cell_model import Chunks, Noun, Tree, freeze, limits
from cell_model.errors import Invalid, Limit
from cell_model.freezing import Survey
from cell_model.trees import SCALARS


def freeze_given(value: Any, chunks: Chunks, limit: int, what: str) -> Noun:
    """Freeze a value. Nearly all are nouns already, so the others are converted only once that has failed."""
    try:
        try:
            return freeze(value, chunks, limit, what)
        except Invalid:
            return freeze(value := to_noun(value), chunks, limit, what)
    except Limit as error:
        if error.details.get("limit") != limits.VALUE_BYTES:
            raise
        way = "Keep large data elsewhere, and pass a reference to it"
        raise Limit(f"{error}: it is {_size_in_words(value)}. {way}", **error.details) from None


def _size_in_words(value: Noun) -> str:
    """Measuring stops at twice the limit, so that a refusal stays quick however large the value is."""
    most = 2 * limits.VALUE_BYTES
    try:
        _, size, _ = Survey().run([value], most, limits.NESTING)
    except (Invalid, Limit) as error:
        return f"over {most if 'limit' in error.details else limits.VALUE_BYTES:,} bytes"
    return f"{size:,} bytes"


def to_noun(value: Any) -> Noun:
    """The value in JSON's types. A part that has no spelling stays as it is, for `freeze` to refuse by its path."""
    try:
        return _Converter().convert(value)
    except RecursionError:
        raise Limit(f"the value is nested deeper than the limit of {limits.NESTING} levels") from None
    except (TypeError, ValueError, RuntimeError) as error:  # A model's own serialiser can raise anything.
        raise Invalid(f"the value cannot be written as JSON: {error}") from None


class _Converter:
    def __init__(self) -> None:
        # A part that is shared is converted once. The original is kept, so that its id is not used again.
        self._converted: dict[int, tuple[Any, Noun]] = {}

    def convert(self, value: Any) -> Noun:
        if type(value) in SCALARS or isinstance(value, Tree):
            return value
        if id(value) not in self._converted:
            self._converted[id(value)] = value, self._spell(value)
        return self._converted[id(value)][1]

    def _spell(self, value: Any) -> Noun:
        if isinstance(value, Enum):
            return self.convert(value.value)
        if isinstance(value, list | tuple):
            return list(map(self.convert, value))
        if isinstance(value, Mapping):
            spelled = {self._key(key): self.convert(item) for key, item in value.items()}
            if len(spelled) < len(value):
                raise Invalid("two keys of a map have the same spelling in JSON; make them differ")
            return spelled
        if is_dataclass(value) and not isinstance(value, type):
            return {field.name: self.convert(getattr(value, field.name)) for field in fields(value)}
        if is_model(type(value)):
            return self.convert(spell_model(value))
        return _scalar(value)

    def _key(self, key: Any) -> Any:
        spelled = self.convert(key)
        return spelled if type(spelled) is str else key


def _scalar(value: Any) -> Noun:
    from datetime import date, time, timedelta
    from decimal import Decimal
    from uuid import UUID

    import msgspec

    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Decimal | UUID | date | time | timedelta):
        try:
            return msgspec.to_builtins(value)
        except TypeError:  # It is another library's subclass, which msgspec does not know.
            return value.isoformat() if isinstance(value, date | time) else value
    return value
