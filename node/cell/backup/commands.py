"""The commands that write and read bundles. Their paths are the holder's, so no server passes them on."""

from typing import Literal

from cell_engine.answers import SOMETIMES, Answer, Receipt
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand


class Exported(Answer):
    """What a bundle holds."""

    file: str
    cells: int
    commits: int
    bytes: int


class Export(StoreCommand[Exported], name="export"):
    """Write the request's cell, or all that it reaches, to a bundle."""

    path: str
    with_keys: bool = False

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Exported:
        from cell.backup.exporting import export  # Most processes never need it.

        return Exported(**export(holder.store, request, self.path, progress, self.with_keys))


class Imported(Answer):
    """What an import added. `imported` and `paused` list up to 1,000 ids each."""

    cells: int
    commits: int
    unchanged: int
    programs: int
    imported: list[str]
    paused: list[str]
    access: Literal["restored", "left-out"] = SOMETIMES  # What became of the keys, if the bundle has any.
    receipts: list[Receipt] = SOMETIMES


class Import(StoreCommand[Imported], name="import"):
    """Add a bundle's cells, all or none."""

    writes = True

    path: str
    with_keys: bool = False

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Imported:
        from cell.backup.importing import import_bundle

        return Imported(**import_bundle(holder, request, self.path, progress, self.with_keys))
