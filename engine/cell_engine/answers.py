"""The bases of everything that a command answers with.

An answer's class lists its fields with their types. That one list is what a type checker holds a program to, and
what OpenAPI describes. At run time the fields are a dict, so they can be read by attribute or by key.
"""

from collections.abc import Callable, Iterator, Mapping
from types import UnionType
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, get_args, get_origin

from cell_model import Noun, plain
from cell_model.errors import Error, Storage
from cell_model.trees import SCALARS

SOMETIMES: Any = object()  # As a field's default, this says that an answer may lack the field.


class _Field:
    """A declared field, as an attribute. This is several times as quick as falling back on `__getattr__`."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, fields: Any, owner: type) -> Any:
        try:
            return self if fields is None else fields[self._name]
        except KeyError:
            raise AttributeError(self._name) from None


class Fields:
    """Gathers the fields that a class declares. `also` adds those whose names Python reserves, such as `from`."""

    __slots__ = ()
    field_types: ClassVar[dict[str, Any]] = {}
    optional_fields: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls, also: dict[str, Any] | None = None) -> None:
        declared = cls.__annotations__
        optional = {name for name in declared if vars(cls).get(name) is SOMETIMES}
        for name in declared:
            setattr(cls, name, _Field(name))
        cls.field_types = cls.field_types | declared | (also or {})
        cls.optional_fields = cls.optional_fields | optional


@dataclass_transform(kw_only_default=True)
class Row(Fields, dict[str, Any]):
    """A dict whose keys can be read as attributes too."""

    if not TYPE_CHECKING:  # A type checker would take any misspelt name for a field.

        def __getattr__(self, name):
            try:
                return self[name]
            except KeyError:
                raise AttributeError(name) from None


class OpenRow(Row):
    """A row that has further fields, which depend on its kind."""

    if TYPE_CHECKING:

        def __init__(self, *entries: Any, **fields: Any) -> None: ...

        def __getattr__(self, name: str) -> Any: ...


class Receipt(Row):
    """A server's signature on the commit that a write left a cell at."""

    tenant: str
    cell: str
    index: int | None
    commit: str | None
    public_key: str
    signature: str


@dataclass_transform(kw_only_default=True)
class Answer(Fields, Mapping[str, Any]):
    """The fields of an answer, as attributes or by key. A field becomes plain Python data when it is first read."""

    def __init__(self, **fields: Any) -> None:
        self.raw = fields  # Large nouns are still lazy trees here.
        self.refusal: Error | None = None
        self.read_after_close: Callable[[str, Noun], Any] | None = None
        self._built: dict[str, Any] = {}

    def with_refusal(self, error: Error | None) -> Self:
        """Mark the answer of a command that took effect and must still raise, as when its event faulted."""
        self.refusal = error
        return self

    def __getitem__(self, name: str) -> Any:
        if type(value := self.raw[name]) in SCALARS:
            return value
        if name not in self._built:
            kind = self.field_types.get(name)
            try:
                self._built[name] = _as_declared(kind, value)
            except Storage:
                if self.read_after_close is None or "cell" not in self.raw:
                    raise
                self._built[name] = _as_declared(kind, self.read_after_close(self.raw["cell"], value))
        return self._built[name]

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in vars(self).get("raw", ()):
                raise AttributeError(f"this view has no field {name!r}")
            return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self.raw

    def __iter__(self) -> Iterator[str]:
        return iter(self.raw)

    def __len__(self) -> int:
        return len(self.raw)

    def __dir__(self) -> list[str]:
        return list(self.raw)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.raw!r})"


def _as_declared(kind: Any, value: Any) -> Any:
    """A copy in plain Python, in which each dict that is declared as a row is one."""
    if type(value) in SCALARS:
        return value
    if isinstance(kind, UnionType):
        kind = get_args(kind)[0]
    if isinstance(value, list) and get_origin(kind) is list:
        (item_kind,) = get_args(kind)
        return [_as_declared(item_kind, item) for item in value]
    if isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, Row):
        row = kind(**value)
        for name, item in value.items():
            if type(item) not in SCALARS:
                row[name] = _as_declared(kind.field_types.get(name), item)
        return row
    return plain(value)
