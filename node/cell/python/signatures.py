"""A function's arguments and result, as they are stored."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from cell.python import conversion
from cell_model import Noun, limits, plain
from cell_model.errors import Invalid


class Signature:
    def __init__(self, function: Callable[..., Any], is_method: bool = False) -> None:
        self.function, self._name = function, function.__name__
        parameters = [*inspect.signature(function).parameters.values()][is_method:]
        if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters):
            raise Invalid(f"the arguments of `{self._name}` are stored by name, so it cannot have *, ** or / ones")
        self._signature = inspect.Signature(parameters)
        self.names = [each.name for each in parameters]
        self._is_positional = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """They are read when first needed, since they may name a class that is defined further down."""
        return conversion.annotations_of(self.function)

    def encode_argument(self, name: str, value: Any) -> Noun:
        return conversion.encode_as(value, self.annotations.get(name, Any), self._about(name))

    def decode_argument(self, name: str, noun: Noun) -> Any:
        return conversion.decode(noun, self.annotations.get(name, Any), self._about(name))

    def _about(self, name: str) -> str:
        return f"the argument `{name}` of `{self._name}`"

    def encode_arguments(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Noun:
        """Defaults are left out, so a parameter that has one can be added under a workflow that is waiting."""
        named = self._bind(arguments, keywords)
        encoded = {name: self.encode_argument(name, value) for name, value in named.items()}
        return conversion.freeze(encoded, f"what `{self._name}` is given")

    def decode_arguments(self, noun: Noun) -> dict[str, Any]:
        if not isinstance(given := plain(noun), dict):
            raise Invalid(f"`{self._name}` takes a map of its arguments by name: {', '.join(self.names)}")
        return {name: self.decode_argument(name, value) for name, value in self._bind((), given).items()}

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        # `inspect` takes as long as the rest of a step, and nearly every call gives all its arguments in one way.
        if not arguments and keywords.keys() == self._signature.parameters.keys():
            return keywords
        if self._is_positional and not keywords and len(arguments) == len(self.names):
            return dict(zip(self.names, arguments, strict=True))
        try:
            return self._signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise Invalid(f"`{self._name}` cannot take these arguments: {error}") from None

    def encode_result(self, value: Any) -> Noun:
        return conversion.encode_as(value, self.annotations.get("return", Any), self._about_result, limits.VALUE_BYTES)

    def decode_result(self, noun: Noun) -> Any:
        return conversion.decode(noun, self.annotations.get("return", Any), self._about_result)

    @property
    def _about_result(self) -> str:
        return f"the result of `{self._name}`"
