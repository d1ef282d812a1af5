"""The entry point: finds the command, and turns every refusal into a message and an exit code."""

import gc
import os
import sys
from importlib import import_module

import click

from cell_cli import output
from cell_cli.common import SETTINGS, common_options
from cell_model.errors import Error, Limit, Storage

# A command's module is imported only when it is used.
TASKS = {
    "Write programs": {"projects": "init", "programs": "check eval", "deploying": "deploy programs"},
    "Run cells": {"deploying": "start", "cells": "create submit run inspect list"},
    "Keep time": {"schedules": "timers schedule"},
    "Carry out effects": {"serving": "work", "effects": "pending take outcome fail retry settle approve deny"},
    "Control a cell": {"control": "pause resume cancel retire grant revoke"},
    "Mend what went wrong": {"faults": "faults redrive dismiss"},
    "Use history": {"history": "history show diff verify fork upgrade", "feed": "feed"},
    "Keep a store": {"status": "status", "keeping": "export import purge", "rescue": "repair migrate-redb"},
    "Serve over HTTP": {"serving": "serve", "access": "key tenant"},
    "Run an agent": {"agent": "agent pack doctor", "memory": "memory", "mcp": "mcp"},
}
MODULES = {name: module for task in TASKS.values() for module, names in task.items() for name in names.split()}
# What people who know other tools are likely to type, and the command that does it here.
OTHER_WORDS = {
    **dict.fromkeys(("log", "logs"), "history"),
    **dict.fromkeys(("send", "signal"), "submit"),
    **dict.fromkeys(("get", "describe"), "inspect"),
    **dict.fromkeys(("delete", "remove", "rm"), "retire"),
    **dict.fromkeys(("stop", "kill", "terminate"), "cancel"),
    "ls": "list",
    "new": "init",
    "backup": "export",
    "restore": "import",
    "help": "--help",
    "version": "--version",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*MODULES]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        found = vars(import_module(f"cell_cli.commands.{MODULES[cmd_name]}")).values()
        return next(item for item in found if isinstance(item, click.Command) and item.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and args[0] not in self.list_commands(ctx):
            ctx.fail(f"No such command {args[0]!r}. {self._advice(ctx, args[0])}")
        return super().resolve_command(ctx, args)

    def _advice(self, ctx: click.Context, typed: str) -> str:
        from difflib import get_close_matches

        meant = OTHER_WORDS.get(typed) or next(iter(get_close_matches(typed, self.list_commands(ctx), 1)), None)
        return f"Did you mean {meant!r}?" if meant else "`cell --help` lists them."

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, modules in TASKS.items():
            with formatter.section(task):
                commands = [(name, self.get_command(ctx, name)) for name in " ".join(modules.values()).split()]
                formatter.write_dl(
                    [(name.ljust(12), found.get_short_help_str(62)) for name, found in commands if found]
                )


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="cell-runtime", message="cell %(version)s")
@common_options
def cli() -> None:
    """Durable, auditable actors. An effect is never silently run twice.

    \b
    Example:
      cell init shop
      cell deploy order.rune --allow charge
      cell start order/1042 '{"item": "lamp"}'
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="cell")
    except Error as error:
        refuse(error)
    except MemoryError:
        refuse(Limit("the process ran out of memory"))
    except OSError as error:
        refuse(Storage(f"{os.fsdecode(error.filename or 'input or output')} failed: {error.strerror}"))
    finally:
        gc.freeze()  # The store is closed, and searching for cycles on the way out would add a tenth to a command.


def refuse(error: Error) -> None:
    output.refusal(error, SETTINGS.json)
    sys.exit(1)
