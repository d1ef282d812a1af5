"""Deploying programs, and starting workflows."""

import os
from contextlib import nullcontext
from typing import Any

import click

from cell.client.blocking import deploy_app, start_and_follow
from cell.client.imports import read_imports
from cell.client.offline import open_scratch
from cell_cli.commands.cells import wait_option
from cell_cli.common import all_tenants_option, command, fields, gather, open_node, require_owner, show
from cell_cli.inputs import read_source, read_value
from cell_cli.loading import load_app, names_python
from cell_cli.output import progress_bar
from cell_engine.commands.workflows import Execute


@command(
    "deploy",
    "cell deploy order.rune --allow reserve --allow ship",
    "cell deploy shop.app:app --tenant acme",
    "cell deploy account.rune --migrate '{balance: ~mem}' --dry-run",
)
@click.argument("file", metavar="FILE|MODULE:APP")
@click.option("--name", help="The program's name.  [default: the file's stem]")
@click.option("--allow", multiple=True, metavar="ACT", help="Grant an act. Repeat it for more.")
@click.option("--ask", multiple=True, metavar="ACT", help="Grant an act, with an approval each time.")
@click.option("--no-grants", is_flag=True, help="Grant nothing, in place of what the last version granted.")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="The limit for one event.  [default: 10,000,000]")
@click.option("--migrate", metavar="EXPRESSION", help="Makes each cell's new state from ~mem.")
@click.option(
    "--replaces", type=click.IntRange(1), metavar="VERSION", help="With --migrate: correct that version's migration."
)
@click.option("--keep", metavar="DURATION", help="How long a retired cell is kept, such as 30d.  [default: forever]")
@click.option("--dry-run", is_flag=True, help="Change nothing; replay the cells' past on the new code.")
def deploy(file: str, name: str | None, no_grants: bool, dry_run: bool, replaces: int | None, **terms: Any) -> None:
    """Deploy a rune program, or its next version. Grants, --steps and --keep carry over unless they are given.

    --allow and --ask replace all of the last version's grants.

    An app in Python is deployed whenever its owner opens or serves it. This deploys one without running it.
    """
    if names_python(file):
        if name or no_grants or dry_run or replaces or any(terms.values()):
            raise click.UsageError("An app takes its terms from its code. `cell check MODULE:APP` is its dry run.")
        return _deploy_app(file)
    if no_grants and (terms["allow"] or terms["ask"]):
        raise click.UsageError("--no-grants cannot go with --allow or --ask.")
    if file == "-" and name is None:
        raise click.UsageError("A program on standard input needs a --name.")
    if not (no_grants or terms["allow"] or terms["ask"]):
        terms |= {"allow": None, "ask": None}
    source = read_source(file)
    terms["imports"] = read_imports(source, file)
    with open_scratch() as scratch:  # A refusal then makes no store, and compiling does not hold one.
        scratch.deploy(source, name, file=file, **terms)
    with (
        open_node(create=not dry_run, long=dry_run) as node,
        progress_bar("replaying") if dry_run else nullcontext() as draw,
    ):
        terms |= {"replaces": replaces, "progress": draw}
        answer = fields(node.deploy(source, name, file=os.path.basename(file), dry_run=dry_run, **terms))
    show(answer, "fleet_rehearsal" if dry_run else "deployment")


def _deploy_app(target: str) -> None:
    require_owner()
    app = load_app(target)
    with open_node(create=True) as node:
        deploy_app(node, app)
        deployed = [fields(row) for row in node.programs() if row.program in app.programs]
    show({"programs": deployed}, "programs")


@command("programs", "cell programs", "cell programs order")
@click.argument("program", required=False)
@all_tenants_option
def programs(program: str | None, all_tenants: bool) -> None:
    """List the programs, or every version of one."""
    show({"programs": gather(lambda node: node.programs(program), all_tenants)}, "programs")


@command("start", """cell start order/1042 '{"items": ["lamp"]}'""")
@click.argument("name", metavar="PROGRAM/KEY")
@click.argument("value")
@wait_option
def start(name: str, value: str, wait: float | None) -> None:
    """Start a workflow; the same VALUE again gives the same one. VALUE is JSON, @file, or - for standard input."""
    program, slash, key = name.partition("/")
    if not slash:
        raise click.UsageError(f"A workflow is named PROGRAM/KEY, as in {name}/1042.")
    asked = Execute(program, key, read_value(value))
    with open_node(waits=bool(wait)) as node:
        view = start_and_follow(node, asked, wait)
        answer = fields(view)
    if view.refusal is None or view.duplicate:  # A repeat has an answer besides its fault, as with `submit`.
        show(answer, "view")
    if view.refusal:
        raise view.refusal
