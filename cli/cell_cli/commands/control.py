"""An operator's hold on one cell."""

import click

from cell import Handle
from cell_cli.common import act, cell_argument, command


@command("pause", "cell pause wallet")
@cell_argument
def pause(reference: str) -> None:
    """Refuse new work. Results that come meanwhile are kept."""
    act(reference, Handle.pause)


@command("resume", "cell resume wallet")
@cell_argument
def resume(reference: str) -> None:
    """End a pause, and run on."""
    act(reference, Handle.resume)


@command("cancel", "cell cancel wallet")
@cell_argument
def cancel(reference: str) -> None:
    """End the live invocation, leaving the state as it was. Queued events then run."""
    act(reference, Handle.cancel)


@command("retire", "cell retire wallet")
@cell_argument
def retire(reference: str) -> None:
    """Cancel all of a cell's work, for good. Its history stays."""
    act(reference, Handle.retire)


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


@command("dismiss", "cell dismiss wallet")
@cell_argument
def dismiss(reference: str) -> None:
    """Clear the note of an undelivered message. Until then `list --faulted` shows the cell."""
    act(reference, Handle.dismiss)
