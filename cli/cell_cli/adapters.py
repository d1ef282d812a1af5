"""The adapters that `work` and `serve` are given: a Python file, and programs."""

import os
import runpy
import sys
import traceback
from contextlib import redirect_stdout

import click

from cell import Adapter, Error, Invalid, NotFound
from cell.worker.programs import program_adapter
from cell_cli.common import options

adapter_options = options(
    click.argument("file", metavar="[ADAPTERS.py]", required=False),
    click.option("--exec", "commands", multiple=True, metavar="ACT=COMMAND", help="Let a program be an act's adapter."),
    click.option("--idempotent", multiple=True, metavar="ACT", help="This --exec program is safe to run again."),
    click.option(
        "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="For adapters that set none."
    ),
    click.option(
        "--concurrency", type=click.IntRange(1, 10_000), default=16, show_default=True, help="Effects at once."
    ),
)


def gather_adapters(
    file: str | None, commands: tuple[str, ...], idempotent: tuple[str, ...], timeout: float | None
) -> list[Adapter]:
    programs = [command.partition("=") for command in commands]
    if not all(act and command.strip() for act, _, command in programs):
        raise click.UsageError("--exec takes ACT=COMMAND, such as --exec 'charge=./charge.sh'.")
    if unknown := set(idempotent) - {act for act, _, _ in programs}:
        raise click.UsageError(f"--idempotent {min(unknown)} needs an --exec for that act.")
    loaded = [given._replace(timeout=given.timeout or timeout) for given in (_load(file) if file else [])]
    return loaded + [program_adapter(act, command, act in idempotent, timeout) for act, _, command in programs]


def _load(file: str) -> list[Adapter]:
    if not os.path.isfile(file):
        raise NotFound(f"there is no file {file}")
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))  # it may import its neighbours, as a script can
    try:
        with redirect_stdout(sys.stderr):
            names = runpy.run_path(file, run_name="cell_adapters")
    except Error:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f"{file}:{lines[-1]}" if lines else file
        raise Invalid(f"{place} could not be loaded: {type(error).__name__}: {error}") from None
    adapters = list({id(value): value for value in names.values() if isinstance(value, Adapter)}.values())
    if not adapters:
        raise Invalid(f'{file} defines no adapter; decorate a function with @cell.adapter("NAME")')
    return adapters
