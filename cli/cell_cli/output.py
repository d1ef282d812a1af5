"""One JSON object for a program, or a layout for a person."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from cell_model.errors import Error


def answer(fields: dict[str, Any], layout: str, as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        text = json.dumps(fields)
    else:
        from cell_cli import terminal

        text = terminal.LAYOUTS[layout](fields)
    if text:
        click.echo(text)


def refusal(error: Error, as_json: bool) -> None:
    if as_json or not sys.stderr.isatty():
        click.echo(json.dumps(error.to_json(), default=str), err=True)
    else:
        from cell_cli.terminal import text

        click.echo(text.refusal(error), err=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with how much is done, of how much. It draws only on a terminal."""
    steps = 1000
    with click.progressbar(length=steps, label=label, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        yield lambda done, total: bar.update(done * steps // max(total, done, 1) - bar.pos)
