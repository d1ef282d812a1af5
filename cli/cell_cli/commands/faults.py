"""What went wrong: listing it, running it again, and dismissing it."""

from typing import Any

import click

from cell_cli.commands.cells import wait_option
from cell_cli.common import act, command
from cell_cli.many import act_on_many, cell_or_many, is_for_many, page_options, program_and_where, show_list

event_option = click.option("--event", metavar="ID", help="Only this event, as `cell faults` shows it.")


@command("faults", "cell faults", "cell faults --program order --kind bug")
@program_and_where
@click.option("--status", help="Only those of cells with this status, lifecycle or ending.")
@click.option("--kind", help="Only this kind: bug, half-done, undelivered or unread.")
@page_options
def faults(all_tenants: bool, **asked: Any) -> None:
    """List what went wrong, oldest first. An entry stays until it is redriven or dismissed."""
    show_list("faults", lambda node: node.faults(**asked), all_tenants, asked)


@command("redrive", "cell redrive order/1042", "cell redrive --program order")
@cell_or_many
@event_option
@click.option("--loose", is_flag=True, help="Match what happened by the act's name alone, whatever its arguments.")
@click.option("--live", is_flag=True, help="Move the invocation that waits to the current code.")
@wait_option
def redrive(reference: str, event: str | None, loose: bool, live: bool, wait: float | None, **choice: Any) -> None:
    """Run listed events again on the current code. Whatever already happened is not done again."""
    if not is_for_many(reference, choice):
        return act(
            reference,
            lambda handle: handle.redrive(event, loose=loose, live=live, wait=wait),
            long=True,
            waits=bool(wait),
        )
    if event is not None or wait is not None:
        raise click.UsageError("--event and --wait are for one cell, so they cannot go with filters.")
    act_on_many("redrive", lambda node: node.redrive, destructive=False, loose=loose, live=live, **choice)


@command("dismiss", "cell dismiss wallet", "cell dismiss --program order --status cancelled")
@cell_or_many
@event_option
def dismiss(reference: str, event: str | None, **choice: Any) -> None:
    """Take a cell's faults off the list, without running anything."""
    if not is_for_many(reference, choice):
        return act(reference, lambda handle: handle.dismiss(event))
    if event is not None:
        raise click.UsageError("--event names one cell's event, so it cannot go with filters.")
    act_on_many("dismiss", lambda node: node.dismiss, destructive=True, **choice)
