"""An operator's hold on one cell."""

from typing import Any

import click

from cell_cli.common import act, cell_argument, command, each_tenant, open_node, show
from cell_cli.many import FILTERS, act_on_many, cell_or_many, is_for_many


@command("pause", "cell pause wallet --after-current", "cell pause --program order --where '~mem.total > 100'")
@cell_or_many
@click.option("--after-current", is_flag=True, help="Let the live invocation run to its end first.")
def pause(reference: str, after_current: bool, **choice: Any) -> None:
    """Refuse new work. Results that come meanwhile are kept."""
    if is_for_many(reference, choice):
        return act_on_many("pause", lambda node: node.pause, destructive=False, after_current=after_current, **choice)
    act(reference, lambda handle: handle.pause(after_current=after_current))


@command("resume", "cell resume wallet", "cell resume --program order", "cell resume --imported")
@cell_or_many
@click.option(
    "--imported", is_flag=True, help="Every cell that import or repair paused. Its original must have stopped."
)
def resume(reference: str, imported: bool, **choice: Any) -> None:
    """End a pause and run on, or withdraw a pause that has not begun."""
    if imported:
        if reference is not None or choice["dry_run"] or any(choice[name] is not None for name in FILTERS):
            raise click.UsageError("--imported stands alone. To filter those cells, give --status imported instead.")
        with open_node(long=True) as node:
            held = [(own, row) for own in each_tenant(node) for row in own.list(status="imported", states=False)]
            resumed = [own.cell(row.cell).resume().cell for own, row in held]
        return show({"resumed": resumed})
    if is_for_many(reference, choice):
        return act_on_many("resume", lambda node: node.resume, destructive=False, **choice)
    act(reference, lambda handle: handle.resume())


@command("cancel", "cell cancel wallet --event 3f9a1c", "cell cancel --program order --status receiving")
@cell_or_many
@click.option("--event", metavar="ID", help="End this event or nothing. `cell inspect` shows the current one.")
@click.option("--force", is_flag=True, help="Skip the undo blocks.")
def cancel(reference: str, event: str | None, force: bool, **choice: Any) -> None:
    """End the live invocation, leaving the state as it was. Its undo blocks run first. Queued events then run."""
    if not is_for_many(reference, choice):
        return act(reference, lambda handle: handle.cancel(event=event, force=force))
    if event is not None:
        raise click.UsageError("--event names one cell's event, so it cannot go with filters.")
    act_on_many("cancel", lambda node: node.cancel, destructive=True, force=force, **choice)


@command("retire", "cell retire wallet")
@cell_argument
def retire(reference: str) -> None:
    """Cancel all of a cell's work, for good. Its history stays."""
    act(reference, lambda handle: handle.retire())


@command("grant", "cell grant wallet charge", "cell grant wallet refund --ask")
@cell_argument
@click.argument("name", metavar="ACT")
@click.option("--ask", is_flag=True, help="With an approval each time.")
def grant(reference: str, name: str, ask: bool) -> None:
    """Allow a cell an act."""
    act(reference, lambda handle: handle.grant(name, ask=ask))


@command("revoke", "cell revoke wallet charge")
@cell_argument
@click.argument("name", metavar="ACT")
def revoke(reference: str, name: str) -> None:
    """Take an act away. An operation that is open is denied when it is taken."""
    act(reference, lambda handle: handle.revoke(name))
