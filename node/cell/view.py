"""What a command answers with."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cell.part import Part
from cell_model import plain
from cell_model.errors import Storage

ROW_LISTS = frozenset({"pending", "history", "records", "changes", "differences"})


class Row(dict[str, Any]):
    """A dict whose keys can be read as attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class View(Mapping[str, Any]):
    """The fields of an answer, as attributes or by key. A field becomes plain Python data when it is first read."""

    __slots__ = ("_built", "_reopen", "raw")

    def __init__(self, raw: dict[str, Any], reopen: Callable[[str, Any], Any]) -> None:
        self.raw = raw  # large nouns are still lazy trees here
        self._reopen = reopen
        self._built: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._built:
            try:
                self._built[name] = _build(name, self.raw[name])
            except Storage:
                self._built[name] = _build(name, self._reopen(self.raw["cell"], self.raw[name]))
        return self._built[name]

    def __getattr__(self, name: str) -> Any:
        if name in View.__slots__ or name not in self.raw:
            raise AttributeError(f"this view has no field {name!r}")
        return self[name]

    def part(self) -> Part:
        """The state, to be read piece by piece."""
        return Part(self.raw["state"])

    def __contains__(self, name: object) -> bool:
        return name in self.raw

    def __iter__(self) -> Iterator[str]:
        return iter(self.raw)

    def __len__(self) -> int:
        return len(self.raw)

    def __dir__(self) -> list[str]:
        return list(self.raw)

    def __repr__(self) -> str:
        return f"View({self.raw!r})"


def _build(name: str, value: Any) -> Any:
    if name in ROW_LISTS and isinstance(value, list):
        return [Row({field: _build(field, item) for field, item in row.items()}) for row in value]
    return Row(value) if name == "head" and isinstance(value, dict) else plain(value)
