"""An operator's hold on one cell."""

import click

from cell_cli.common import act, cell_argument, command, each_tenant, open_node, show


@command("pause", "cell pause wallet", "cell pause wallet --after-current")
@cell_argument
@click.option("--after-current", is_flag=True, help="Let the live invocation run to its end first.")
def pause(reference: str, after_current: bool) -> None:
    """Refuse new work. Results that come meanwhile are kept."""
    act(reference, lambda handle: handle.pause(after_current=after_current))


@command("resume", "cell resume wallet", "cell resume --imported")
@click.argument("reference", metavar="[CELL]", required=False)
@click.option(
    "--imported", is_flag=True, help="Every cell that import or repair paused. Its original must have stopped."
)
def resume(reference: str | None, imported: bool) -> None:
    """End a pause and run on, or withdraw a pause that has not begun."""
    if imported == (reference is not None):
        raise click.UsageError("Give a CELL or --imported.")
    if reference is not None:
        return act(reference, lambda handle: handle.resume())
    with open_node(long=True) as node:
        held = [(own, row) for own in each_tenant(node) for row in own.list(status="imported", states=False)]
        resumed = [own.cell(row.cell).resume().cell for own, row in held]
    show({"resumed": resumed})


@command("cancel", "cell cancel wallet", "cell cancel wallet --event 3f9a1c")
@cell_argument
@click.option("--event", metavar="ID", help="End this event or nothing. `cell inspect` shows the current one.")
@click.option("--force", is_flag=True, help="Skip the undo blocks.")
def cancel(reference: str, event: str | None, force: bool) -> None:
    """End the live invocation, leaving the state as it was. Its undo blocks run first. Queued events then run."""
    act(reference, lambda handle: handle.cancel(event=event, force=force))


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
