"""Setting an agent up, and running it."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

import cell
from cell_cli.agent_common import (
    model_options,
    open_to_run,
    part,
    user_option,
    with_states,
    with_ways_on,
    workspace_option,
)
from cell_cli.commands import agent_plugins, agent_sessions, agent_states, agent_tools
from cell_cli.common import SETTINGS, command, fields, group, open_node, require_owner, show
from cell_cli.inputs import read_text
from cell_cli.terminal import attendant
from cell_model import limits

MANIFEST = Path("agent.toml")


@group("agent", 'cell agent run "Summarise the README"')
def agent_group() -> None:
    """Run an agent, and save and swap its code and memory."""


@command("init", "cell agent init --pack coder --model qwen3 --base-url http://127.0.0.1:11434/v1", under=agent_group)
@click.option("--pack", "starter", type=click.Choice(["reader", "coder"]), help="The starter.  [default: reader]")
@model_options
def init(starter: str | None, **model: Any) -> None:
    """Deploy agent.toml, made from a starter if need be."""
    packs, settings = part("packs"), {key: value for key, value in model.items() if value}
    if not MANIFEST.exists():
        packs.write_starter(starter or packs.STARTERS[0], MANIFEST, settings)
    elif starter or settings:
        raise cell.Conflict(f"{MANIFEST} exists, and is left as it is; edit it, then `cell agent deploy {MANIFEST}`")
    pack = packs.read_pack(MANIFEST)
    then = {"manifest": str(MANIFEST.resolve()), "next": "cell doctor"}
    with_states(lambda states: fields(states.deploy(pack) | then), deploys=True)


@command("run", "cell agent run 'What does this project do?'", "cell agent run --continue", under=agent_group)
@click.argument("task", metavar="[TASK]", required=False)
@click.option("--continue", "resume", is_flag=True, help="Go on with the workspace's last run, or the one TASK names.")
@click.option("--session", metavar="NAME", help="Make it the next turn of this conversation.")
@click.option("--nonce", metavar="TEXT", help="With --session: the same nonce again is the same turn.")
@click.option(
    "--wait", type=click.FloatRange(0), metavar="SECONDS", help="Ask nothing; wait for answers from elsewhere."
)
@user_option
@workspace_option
@model_options
def run(
    task: str | None,
    resume: bool,
    session: str | None,
    nonce: str | None,
    wait: float | None,
    user_id: str | None,
    workspace: Path,
    **model: Any,
) -> None:
    """Give the agent a task. - reads it from standard input.

    At a terminal it shows its progress and asks for approvals. Otherwise it ends with the status of what it waits for.
    """
    if task is None and not resume:
        raise click.UsageError("Give a TASK, or --continue.")
    if session is not None and resume and task:
        raise click.UsageError("With --session, give either a TASK or --continue.")
    if nonce is not None and (session is None or resume):
        raise click.UsageError("--nonce needs --session and a TASK.")
    if task == "-":
        task = read_text("-", limits.VALUE_BYTES, "16 MiB for a task")
    runs, watched = part("runs"), sys.stderr.isatty() and not SETTINGS.json
    report = attendant.report if watched else lambda kind, words: None
    attend = attendant.Attendant(asks=watched and sys.stdin.isatty() and wait is None, patience=wait or 0)
    undeployed: dict[str, str] = {}
    with open_to_run(create=not resume) as node:
        if resume and session is not None:
            found = runs.Run.find_session(node, session, workspace).for_user(user_id)
        elif resume:
            found = (
                runs.Run(node, task).for_user(user_id) if task else runs.Run.latest(node, workspace, user_id=user_id)
            )
        else:
            agent = part("projects").find_agent(node, Path(), workspace)
            if session is None:
                found = runs.Run.start(node, task, workspace, model, agent, user_id=user_id)
            else:
                found = runs.Run.open_session(node, session, workspace, model, agent, user_id=user_id)
            if manifest := part("workspace").undeployed_manifest(agent):
                report("note", f"{manifest} differs from the deployed pack, which this run uses")
                undeployed = {"undeployed": manifest}
        go_on = fields({"next": f"cell agent run --continue {shlex.quote(found.name)}"})["next"]
        report("run", found.name)
        try:
            message = None if session is None else task
            answer = fields(found.advance(model, runs.Watcher(report, attend), task=message, nonce=nonce) | undeployed)
        except (cell.Faulted, cell.Limit) as error:
            raise with_ways_on(error, go_on) from None
        except KeyboardInterrupt:
            click.echo(f"\nInterrupted. To go on: {go_on}", err=True)
            sys.exit(130)
    show(answer if answer["status"] in agent_sessions.SETTLED else answer | {"continue": go_on}, "run")


@group("pack", "cell pack validate agent.toml")
def pack_group() -> None:
    """Check an agent's pack."""


@command("validate", "cell pack validate agent.toml", under=pack_group)
@click.argument("given", metavar="[PACK]", default=str(MANIFEST))
def validate(given: str) -> None:
    """Check a manifest, and the loop and skills that it names. No store is needed."""
    pack = part("packs").read_pack(given)
    show({"ok": True, "name": pack.name, "skills": [*pack.skills], "budgets": pack.noun()["budgets"]})


@command("doctor", "cell doctor")
@workspace_option
@model_options
def doctor(workspace: Path, **model: Any) -> None:
    """Check that an agent could run here. No model is contacted."""
    require_owner()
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


for subcommand in (
    *agent_sessions.COMMANDS,
    *agent_states.COMMANDS,
    agent_tools.policy,
    agent_tools.tool,
    agent_plugins.plugin,
):
    agent_group.add_command(subcommand)
