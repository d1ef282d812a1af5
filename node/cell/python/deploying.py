"""Deploying an app's programs. Their names, grants and arguments' schemas are stored. The code stays with workers."""

from collections.abc import Callable, Iterator
from typing import Any

from cell.log import log
from cell.python.app import App, Workflow
from cell.worker.steps import Flow
from cell_engine.acts import RUNTIME_ACTS, grant_for
from cell_engine.commands.base import Command
from cell_engine.commands.programs import ListPrograms
from cell_engine.commands.rounds import DeployPython
from cell_engine.rounds.acts import closure_act

Ask = Callable[[Command[Any]], Flow[Any]]


def deploy(app: App, ask: Ask) -> Flow[None]:
    for deployment in deployments(app):
        yield from ask(deployment)


def warn_unless_deployed(app: App, ask: Ask, tenant: str) -> Flow[None]:
    """This is no error, since the worker serves the programs as soon as their owner deploys them."""
    deployed = {row.program: row for row in (yield from ask(ListPrograms())).programs if row.code is None}
    missing = [f"the program `{name}`" for name in app.programs if name not in deployed]
    granted = [deployed[name].grants for name in app.programs if name in deployed]
    missing += [f"the step `{name}`" for name in app.steps if any(name not in grants for grants in granted)]
    if missing:
        log().warning(
            "not deployed: %s. A worker that connects to a server cannot deploy its app. The store's owner does that, "
            "with `cell deploy MODULE:APP --tenant %s`",
            ", ".join(missing),
            tenant,
        )


def deployments(app: App) -> Iterator[DeployPython]:
    allowed = [grant_for(name) for name, act in RUNTIME_ACTS.items() if act.needs_grant]
    allowed += [step.name for step in app.steps.values() if not step.ask]
    asked = [step.name for step in app.steps.values() if step.ask]
    for name, program in app.programs.items():
        closures = [closure_act(name, idempotent) for idempotent in (False, True)]
        argument = program.argument_schema() if isinstance(program, Workflow) else None
        yield DeployPython(name, program.is_workflow, allowed + closures, asked, program.keep, argument)
