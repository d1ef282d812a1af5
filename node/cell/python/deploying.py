"""Deploying an app's programs. Only their names and grants are stored, and the code stays with the workers."""

from collections.abc import Iterator

from cell.python.app import App
from cell_engine.acts import RUNTIME_ACTS, grant_for
from cell_engine.commands.rounds import DeployPython
from cell_engine.rounds.acts import closure_act


def deployments(app: App) -> Iterator[DeployPython]:
    allowed = [grant_for(name) for name, act in RUNTIME_ACTS.items() if act.needs_grant]
    allowed += [step.name for step in app.steps.values() if not step.ask]
    asked = [step.name for step in app.steps.values() if step.ask]
    for name, program in app.programs.items():
        closures = [closure_act(name, idempotent) for idempotent in (False, True)]
        yield DeployPython(name, program.is_workflow, allowed + closures, asked, program.keep)
