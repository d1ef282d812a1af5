"""What the routes of saved states answer with. OpenAPI gets its schemas from these types."""

from cell import Row
from cell_agent.memory.answers import WriteReceipt


class SavedState(Row):
    """A state with no code has no `pack`, and one with no memory has no count of `notes`."""

    name: str
    particle: str
    at: str
    pack: str | None
    notes: int | None
    automatic: bool


class StarterPack(Row):
    name: str
    description: str


class StatesOverview(Row):
    states: list[SavedState]
    deployed: str
    notes: int
    starters: list[StarterPack]
    quota: int
    retention_days: int


class StateSaved(SavedState):
    receipt: WriteReceipt


class StateDeployed(Row):
    deployed: str
    plugins: list[str]
    backup: str
    receipt: WriteReceipt


class StateRestored(Row):
    restored: str | None
    notes: int
    backup: str
    receipt: WriteReceipt


class StateForgotten(Row):
    forgotten: str
    receipt: WriteReceipt
