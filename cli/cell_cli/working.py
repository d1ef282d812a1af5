"""`cell work`: gathering adapters, and running a worker until it is told to stop."""

import logging
import os
import runpy
import signal
import sys
import threading
import traceback
from contextlib import closing, redirect_stdout
from typing import Any

import click

from cell import Adapter, Error, Invalid, NotFound
from cell.connecting import open_session
from cell.work.adapters import by_act
from cell.work.programs import program_adapter

IDLE_CHECK_SECONDS = 0.02


def gather_adapters(
    file: str | None, commands: tuple[str, ...], idempotent: tuple[str, ...], timeout: float | None
) -> list[Adapter]:
    programs = [command.partition("=") for command in commands]
    if not all(act and command.strip() for act, _, command in programs):
        raise click.UsageError("--exec takes ACT=COMMAND, such as --exec 'charge=./charge.sh'.")
    if unknown := set(idempotent) - {act for act, _, _ in programs}:
        raise click.UsageError(f"--idempotent {min(unknown)} needs an --exec for that act.")
    loaded = [given._replace(timeout=given.timeout or timeout) for given in (load_adapters(file) if file else [])]
    return loaded + [program_adapter(act, command, act in idempotent, timeout) for act, _, command in programs]


def load_adapters(file: str) -> list[Adapter]:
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


def stop_on_signals() -> threading.Event:
    """The first SIGTERM or Ctrl-C sets the event. The second ends the process as it stands."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        for either in (signal.SIGINT, signal.SIGTERM):
            signal.signal(either, signal.SIG_DFL)
        threading.Thread(target=stop.set).start()  # the interrupted thread may hold the event's lock

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return stop


def work(store: str | None, tenant: str, adapters: list[Adapter], concurrency: int, until_idle: bool) -> dict[str, Any]:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    stop = stop_on_signals()
    table = by_act(adapters)
    session = open_session(store, tenant, create=True, serve=True)
    with redirect_stdout(sys.stderr), closing(session):  # standard output is for the answer alone
        worker = session.start_worker(table, concurrency, runs_cells=True)
        if sys.stderr.isatty() and not until_idle:
            click.echo(f"working on {', '.join([*worker.adapters, 'timers and messages'])}; Ctrl-C stops", err=True)
        while not stop.wait(IDLE_CHECK_SECONDS if until_idle else 1.0):
            if worker.failure:
                raise worker.failure
            if until_idle and worker.is_idle():
                break
    return {"acts": sorted(worker.adapters), **worker.reported}
