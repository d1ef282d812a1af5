"""Running an agent, and swapping its code and its memory."""

import logging
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import cell
from cell.extras import import_extra
from cell_cli import agent_screen
from cell_cli.commands import agent_tools
from cell_cli.common import SETTINGS, Function, command, fields, group, open_node, show
from cell_cli.inputs import read_text
from cell_model import limits

MANIFEST = Path("agent.toml")

workspace_option = click.option(
    "--workspace", type=click.Path(path_type=Path), default=".", metavar="DIR", help="Where its tools work."
)
swap_wait_option = click.option(
    "--wait", type=click.FloatRange(0), default=60, show_default=True, metavar="SECONDS", help="For runs to finish."
)


def model_options(function: Function) -> Function:
    for option in (
        click.option("--base-url", metavar="URL", help="The model's server.  [default: $CELL_MODEL_URL]"),
        click.option("--provider", metavar="NAME", help="openai or anthropic.  [default: $CELL_MODEL_PROVIDER]"),
        click.option("--model", "name", metavar="NAME", help="The model.  [default: $CELL_MODEL]"),
    ):
        function = option(function)
    return function


def part(name: str) -> Any:
    return import_extra(f"cell_agent.{name}", "agent")


def with_states(do: Callable[[Any], dict[str, Any]], layout: str = "fields", *, create: bool = False) -> None:
    with open_node(create=create, waits=True) as node:
        answer = do(part("states").States(node))
    show({name: value for name, value in answer.items() if name not in ("cell", "head")}, layout)


@group("agent", 'cell agent run "Summarise the README"')
def agent_group() -> None:
    """Run an agent, and save and swap its code and memory."""


@command("init", "cell agent init --pack coder --model qwen3 --base-url http://127.0.0.1:11434/v1")
@click.option("--pack", "starter", type=click.Choice(["reader", "coder"]), help="The starter.  [default: reader]")
@model_options
def init(starter: str | None, **model: str | None) -> None:
    """Deploy agent.toml, made from a starter if need be."""
    packs, settings = part("packs"), {key: value for key, value in model.items() if value}
    if not MANIFEST.exists():
        packs.write_starter(starter or packs.STARTERS[0], MANIFEST, settings)
    elif starter or settings:
        raise cell.Conflict(f"{MANIFEST} exists, and is left as it is; edit it, then `cell agent deploy {MANIFEST}`")
    pack = packs.read_pack(MANIFEST)
    then = {"manifest": str(MANIFEST.resolve()), "next": "cell doctor"}
    with_states(lambda states: fields(states.deploy(pack) | then), create=True)


@command("run", "cell agent run 'What does this project do?'", "cell agent run --continue")
@click.argument("task", metavar="[TASK]", required=False)
@click.option("--continue", "resume", is_flag=True, help="Go on with the workspace's last run, or the one TASK names.")
@click.option(
    "--wait", type=click.FloatRange(0), metavar="SECONDS", help="Ask nothing; wait for answers from elsewhere."
)
@workspace_option
@model_options
def run(task: str | None, resume: bool, wait: float | None, workspace: Path, **model: str | None) -> None:
    """Give the agent a task. - reads it from standard input.

    At a terminal it shows its progress and asks for approvals. Otherwise it ends with the status of what it waits for.
    """
    if task is None and not resume:
        raise click.UsageError("Give a TASK, or --continue.")
    if task == "-":
        task = read_text("-", limits.VALUE_BYTES, "16 MiB for a task")
    runs, watched = part("runs").Run, sys.stderr.isatty() and not SETTINGS.json
    logging.getLogger("cell").addHandler(logging.NullHandler())  # the run reports its own trouble
    report = agent_screen.report if watched else lambda kind, words: None
    attend = agent_screen.Attendant(watched and sys.stdin.isatty() and wait is None, wait or 0)
    with open_node(create=not resume, long=True) as node:
        if resume:
            found = runs(node, task) if task else runs.latest(node, workspace)
        else:
            found = runs.start(node, task, workspace, model)
        go_on = fields({"next": f"cell agent run --continue {shlex.quote(found.name)}"})["next"]
        report("run", found.name)
        try:
            answer = fields(found.advance(model, report, attend))
        except KeyboardInterrupt:
            click.echo(f"\nInterrupted. To go on: {go_on}", err=True)
            sys.exit(130)
    show(answer if answer["status"] in ("done", "cancelled") else answer | {"continue": go_on}, "run")


@command("save", "cell agent save before-upgrade")
@click.argument("name")
@click.option("--code", is_flag=True, help="Only the pack.")
@click.option("--memory", is_flag=True, help="Only the notes and the hot summary.")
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

    with_states(swap, create=True)


@command("restore", "cell agent restore before-upgrade", "cell agent restore --empty")
@click.argument("name", required=False)
@click.option("--empty", is_flag=True, help="Start again with no notes and no summary.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before --empty.")
@swap_wait_option
def restore(name: str | None, empty: bool, yes: bool, wait: float) -> None:
    """Swap the memory for a saved state's. Code stays."""
    if empty == (name is not None):
        raise click.UsageError("Give a NAME or --empty.")
    if empty and not yes:
        warning = "the agent will forget all its notes and its summary, though a backup is saved first"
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


@group("pack", "cell pack validate agent.toml")
def pack_group() -> None:
    """Check an agent's pack."""


@command("validate", "cell pack validate agent.toml")
@click.argument("given", metavar="[PACK]", default=str(MANIFEST))
def validate(given: str) -> None:
    """Check a manifest, and the loop and skills that it names. No store is needed."""
    pack = part("packs").read_pack(given)
    show({"ok": True, "name": pack.name, "skills": [*pack.skills], "budgets": pack.noun()["budgets"]})


@command("doctor", "cell doctor")
@workspace_option
@model_options
def doctor(workspace: Path, **model: str | None) -> None:
    """Check that an agent could run here. No model is contacted."""
    examine = part("doctor").examine
    try:
        node = open_node(long=True)
    except cell.NotFound as error:
        raise cell.NotFound(f"{error}. `cell agent init` sets an agent up") from None
    with node:
        checks = [*examine(node, workspace, model)]
    failed = [check for check in checks if not check["ok"]]
    show({"ok": not failed, "checks": checks}, "checks")
    if failed:
        raise cell.Invalid(f"these need attention: {', '.join(check['name'] for check in failed)}")


pack_group.add_command(validate)
for subcommand in (init, run, save, list_states, deploy, restore, forget, *agent_tools.GROUPS):
    agent_group.add_command(subcommand)
