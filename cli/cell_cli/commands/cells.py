"""Making cells, giving them events, and looking at them."""

import os
from typing import Any

import click

import cell
from cell.client.imports import read_imports
from cell.client.node import FROM_SOURCE
from cell.client.offline import open_scratch
from cell_cli.common import SETTINGS, act, cell_argument, command, fields, open_node, show
from cell_cli.inputs import checked_lines, read_source, read_value
from cell_cli.many import page_options, program_and_where, show_list
from cell_cli.output import progress_bar

wait_option = click.option(
    "--wait", type=click.FloatRange(0), metavar="SECONDS", help="Stay until it is done, for at most this long."
)


@command("create", "cell create wallet.rune --name wallet --allow emit --allow charge")
@click.argument("file")
@click.option("--initial", metavar="VALUE", help="The first state.  [default: the program's `initial`, else 0]")
@click.option("--allow", multiple=True, metavar="ACT", help="Grant an act. Repeat it for more.")
@click.option("--ask", multiple=True, metavar="ACT", help="Grant an act, with an approval each time.")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="The limit for one event.  [default: 10,000,000]")
@click.option("--name", help="Commands accept it in place of the id. Creating it again gives the same cell.")
@click.option("--nonce", help="The same nonce gives the same cell, in any store.")
def create(file: str, initial: str | None, **terms: Any) -> None:
    """Make a cell from a rune program. The code is stored, so the file may then change or go."""
    source = read_source(file)
    terms["imports"] = read_imports(source, file)
    state = FROM_SOURCE if initial is None else read_value(initial, state=True)
    with open_scratch() as scratch:  # A refusal then makes no store, and compiling does not hold one.
        scratch.create(source, file=file, **terms)
    with open_node(create=True) as node:
        answer = fields(node.create(source, initial=state, file=os.path.basename(file), **terms).created or {})
    show(answer, "view")


@command("submit", "cell submit counter 7 --nonce order-1", "cell submit counter --lines events.jsonl --nonce import-1")
@cell_argument
@click.argument("value", required=False)
@click.option("--lines", metavar="FILE", help="One event for each line of JSON; - is standard input.")
@click.option("--nonce", help="Makes it safe to repeat: a repeat admits nothing. With --lines, a prefix.")
@click.option("--origin", default="local", show_default=True, help="Who sends it; the program sees ~origin.")
@click.option("--context", metavar="TEXT", help="The program sees it as ~here.")
@click.option("--queue-only", is_flag=True, help="Admit it without running it.")
@wait_option
def submit(reference: str, value: str | None, lines: str | None, **options: Any) -> None:
    """Give a cell an event, and run it. VALUE is JSON, @file, or - for standard input."""
    if options["queue_only"] and options["wait"] is not None:
        raise click.UsageError("--queue-only does not run the event, so it cannot go with --wait.")
    waits = bool(options["wait"])
    if value is not None and lines is None:
        event = read_value(value)
        act(reference, lambda handle: handle.submit(event, **options), waits=waits)
    elif lines is not None and value is None:
        with checked_lines(lines) as (events, count):

            def send(handle: cell.Handle) -> cell.View:
                with progress_bar("submitting") as draw:
                    return handle.submit_many(events, progress=lambda done: draw(done, count), **options)

            act(reference, send, long=True, waits=waits)
    else:
        raise click.UsageError("Give either a VALUE or --lines FILE.")


@command("run", "cell run wallet")
@cell_argument
@wait_option
def run(reference: str, wait: float | None) -> None:
    """Fire a cell's overdue timers, and advance it until it has to wait.

    To give an agent a task, use `cell agent run`. To run adapters or an app in Python, use `cell work`.
    """
    act(reference, lambda handle: handle.run(wait=wait), long=True, waits=bool(wait))


@command("inspect", "cell inspect wallet", "cell inspect wallet --at 3")
@cell_argument
@click.option("--at", type=click.IntRange(0), metavar="INDEX", help="As that commit left it.")
def inspect(reference: str, at: int | None) -> None:
    """Show a cell's state, and what it waits for."""
    act(reference, lambda handle: handle.inspect(at))


@command(
    "list", "cell list --status unknown-outcome", "cell list --program order --where '~mem.total > 100' --limit 20"
)
@program_and_where
@click.option("--status", help="Only cells with this status, lifecycle or ending, or `imported` ones not yet resumed.")
@click.option("--faulted", is_flag=True, help="Only those with a fault, a half-done event or a bounced message.")
@click.option("--search", metavar="TEXT", help="Only cells whose name has these words, in any case.")
@page_options
def list_cells(all_tenants: bool, **asked: Any) -> None:
    """List the cells, oldest first."""
    show_list("cells", lambda node: node.list(states=not SETTINGS.no_state, **asked), all_tenants, asked)
