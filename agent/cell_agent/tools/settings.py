"""A pack's [tools] table."""

from typing import Any, NamedTuple

import cell
from cell_agent.policy import CLASSES
from cell_agent.policy.schemas import TEXTS, check, record

BY_DEFAULT = (
    "read_file", "list_files", "search_files", "write_file", "edit_file", "fetch_url", "run_command", "remember",
    "recall", "ask_person", "delegate",
)  # fmt: skip
BUILTIN = (*BY_DEFAULT, "list_notes", "show_note", "edit_note", "forget")
SECONDS = {"type": "number", "exclusiveMinimum": 0, "maximum": 86_400}
SERVER = record(
    {"command": TEXTS | {"minItems": 1}},
    environment={"type": "object", "additionalProperties": {"type": "string"}},
    secrets=TEXTS,
    classes={"type": "object", "additionalProperties": {"enum": [*CLASSES]}},
    paths=TEXTS,
    urls=TEXTS,
)
TABLE = record(
    {},
    builtin={"type": "array", "items": {"enum": [*BUILTIN]}, "uniqueItems": True},
    plugins=TEXTS | {"uniqueItems": True},
    timeout=SECONDS,
    confine={"type": "boolean"},
    output={"type": "integer", "minimum": 200, "maximum": 1_000_000},
    mcp={"type": "object", "propertyNames": {"pattern": "^[A-Za-z0-9-]{1,24}$"}, "additionalProperties": SERVER},
)


class Settings(NamedTuple):
    builtin: list[str]
    plugins: list[str]
    timeout: float
    output: int  # One result may have this many characters.
    mcp: dict[str, dict[str, Any]]
    confine: bool

    @classmethod
    def of(cls, table: dict[str, Any]) -> "Settings":
        check(TABLE, table, "tools")
        defaults = cls(builtin=[*BY_DEFAULT], plugins=[], timeout=60, output=8000, mcp={}, confine=True)
        settings = defaults._replace(**table)
        if not settings.timeout > 0:  # TOML has nan, which passes every bound in a schema.
            raise cell.Invalid("tools.timeout must be a number of seconds")
        return settings._replace(output=int(settings.output))

    @property
    def bytes_to_collect(self) -> int:
        """A tool collects more than is shown, so that the cut that shows is the last one, which spares secrets."""
        return 4 * self.output + 65_536
