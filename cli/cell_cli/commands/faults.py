"""What went wrong: listing it, running it again, and dismissing it."""

import click

from cell_cli.commands.cells import wait_option
from cell_cli.common import act, all_tenants_option, cell_argument, command, gather, show

event_option = click.option("--event", metavar="ID", help="Only this event, as `cell faults` shows it.")


@command("faults", "cell faults", "cell faults --program order")
@click.option("--program", metavar="NAME", help="Only this program's cells.")
@all_tenants_option
def faults(program: str | None, all_tenants: bool) -> None:
    """List what went wrong, oldest first. An entry stays until it is redriven or dismissed."""
    show({"faults": gather(lambda node: node.faults(program=program), all_tenants)}, "faults")


@command("redrive", "cell redrive order/1042")
@cell_argument
@event_option
@click.option("--loose", is_flag=True, help="Match what happened by the act's name alone, whatever its arguments.")
@click.option("--live", is_flag=True, help="Move the invocation that waits to the current code.")
@wait_option
def redrive(reference: str, event: str | None, loose: bool, live: bool, wait: float | None) -> None:
    """Run listed events again on the current code. Whatever already happened is not done again."""
    act(reference, lambda handle: handle.redrive(event, loose=loose, live=live, wait=wait), long=True, waits=bool(wait))


@command("dismiss", "cell dismiss wallet")
@cell_argument
@event_option
def dismiss(reference: str, event: str | None) -> None:
    """Take a cell's faults off the list, without running anything."""
    act(reference, lambda handle: handle.dismiss(event))
