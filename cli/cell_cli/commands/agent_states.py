"""Saving and swapping an agent's code and its memory."""

import sys
from pathlib import Path
from typing import Any

import click

import cell
from cell_cli.agent_common import part, with_states
from cell_cli.common import command

swap_wait_option = click.option(
    "--wait", type=click.FloatRange(0), default=60, show_default=True, metavar="SECONDS", help="For runs to finish."
)


@command("save", "cell agent save before-upgrade")
@click.argument("name")
@click.option("--code", is_flag=True, help="Only the pack.")
@click.option("--memory", is_flag=True, help="Only the notes, artifacts, summaries and open turns.")
def save(name: str, code: bool, memory: bool) -> None:
    """Save the agent's code and memory under a name."""
    with_states(lambda states: states.save(name, code=code or not memory, memory=memory or not code))


@command("states", "cell agent states", "cell agent states --quota 100")
@click.option("--quota", type=int, metavar="N", help="Set how many states there may be.")
@click.option("--retention", type=int, metavar="DAYS", help="Set how long automatic backups last.")
def list_states(quota: int | None, retention: int | None) -> None:
    """List the saved states, newest first."""

    def listed(states: Any) -> Any:
        if (quota, retention) != (None, None):
            states.keep(quota, retention)
        return states.overview()

    with_states(listed, "states")


@command("deploy", "cell agent deploy agent.toml", "cell agent deploy backup-3")
@click.argument("given", metavar="PACK|NAME")
@swap_wait_option
def deploy(given: str, wait: float) -> None:
    """Swap the code for a manifest, a starter or a saved state. Memory stays."""

    def swap(states: Any) -> Any:
        is_file = not states.has(given) and (Path(given).exists() or given.endswith(".toml") or "/" in given)
        return states.deploy(part("packs").read_pack(given) if is_file else given, wait)

    with_states(swap, deploys=True)


@command("restore", "cell agent restore before-upgrade", "cell agent restore --empty")
@click.argument("name", required=False)
@click.option("--empty", is_flag=True, help="Start again with nothing remembered.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before --empty.")
@swap_wait_option
def restore(name: str | None, empty: bool, yes: bool, wait: float) -> None:
    """Swap the memory for a saved state's. Code stays."""
    if empty == (name is not None):
        raise click.UsageError("Give a NAME or --empty.")
    if empty and not yes:
        warning = (
            "the agent will forget all its notes, artifacts, summaries and open turns, though a backup is saved first"
        )
        if sys.stdin.isatty():
            click.echo(f"Warning: {warning}. Go on? [y/N]: ", nl=False, err=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise cell.Denied(f"nothing was changed. Warning: {warning}; to go on, add --yes")
    with_states(lambda states: states.restore(name, wait))


@command("forget", "cell agent forget backup-3")
@click.argument("name")
def forget(name: str) -> None:
    """Remove a saved state from the list."""
    with_states(lambda states: states.forget(name))


COMMANDS = (save, list_states, deploy, restore, forget)
