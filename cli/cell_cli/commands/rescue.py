"""Making a fresh store from one that cannot be used as it is."""

import click

from cell.stores.embedded import directory
from cell_cli.common import SETTINGS, command, show
from cell_cli.output import progress_bar


@command("repair", "cell repair salvaged.bbg --store damaged.bbg")
@click.argument("destination")
def repair(destination: str) -> None:
    """Salvage a damaged store into a fresh one. It says what was lost, and leaves the damaged one as it is."""
    from cell.repair import repair as salvage

    with progress_bar("salvaging") as draw:
        report = salvage(directory.choose(SETTINGS.store), destination, progress=draw)
    show(report)


@command("migrate-redb", "cell migrate-redb cell.redb bbg")
@click.argument("source")
@click.argument("destination")
def migrate_redb(source: str, destination: str) -> None:
    """Bring a store of the original cell into a fresh one. The old file is only read."""
    from cell.legacy import migrate

    with progress_bar("migrating") as draw:
        report = migrate(source, destination, progress=draw)
    show(report)
