"""Trying code before it is deployed."""

import sys
from contextlib import redirect_stdout

import click

import cell
from cell.client.imports import read_imports
from cell.client.node import FROM_SOURCE
from cell_cli.common import command, fields, open_node, show
from cell_cli.inputs import read_source, read_value
from cell_cli.loading import load_app, names_python


@command("check", "cell check wallet.rune", "cell check shop.app:app")
@click.argument("file", metavar="FILE|MODULE:APP")
def check(file: str) -> None:
    """Compile a program, and list the acts that it uses.

    Given a Python app, it replays the store's waiting invocations on that code, and exits with 1 if any would be
    stuck. Nothing is deployed, and no step runs.
    """
    if not names_python(file):
        source = read_source(file)
        return show(cell.check(source, file=file, imports=read_imports(source, file)))
    app = load_app(file)
    with redirect_stdout(sys.stderr), open_node(long=True) as node:  # What the code prints is no part of the answer.
        answer = node.check(app)
    show(fields(answer), "app_check")
    if not answer.ok:
        sys.exit(1)


@command("eval", "cell eval counter.rune --mem 10 --event 5")
@click.argument("file")
@click.option("--mem", metavar="VALUE", help="The state.  [default: the program's initial state]")
@click.option("--event", metavar="VALUE", default="null", show_default=True, help="The event.")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="The step limit.  [default: 10,000,000]")
def evaluate(file: str, mem: str | None, event: str, steps: int | None) -> None:
    """Run a program on one event, with no store. Only `emit` is granted."""
    state = FROM_SOURCE if mem is None else read_value(mem, state=True)
    source = read_source(file)
    imports = read_imports(source, file)
    result = cell.evaluate(source, mem=state, event=read_value(event), steps=steps, file=file, imports=imports)
    show(fields({name: value for name, value in result.items() if name != "reply" or value is not None}))
