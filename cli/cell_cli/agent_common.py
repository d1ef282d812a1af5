"""What the agent layer's commands share. They import it only when they run, so `--help` needs no extra."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import cell
from cell.extras import import_extra
from cell_cli.common import fields, open_node, options, require_owner, show

YOUNG_OBJECTS = 100_000  # Python looks for cycles after 700 by default.

workspace_option = click.option(
    "--workspace", type=click.Path(path_type=Path), default=".", metavar="DIR", help="Where its tools work."
)
user_option = click.option("--user", "user_id", metavar="NAME", help="Whose it is. Each user has their own memory.")


model_options = options(
    click.option("--model", "name", metavar="NAME", help="The model.  [default: $CELL_MODEL]"),
    click.option("--provider", metavar="NAME", help="openai or anthropic.  [default: $CELL_MODEL_PROVIDER]"),
    click.option("--base-url", metavar="URL", help="The model's server.  [default: $CELL_MODEL_URL]"),
    click.option("--api", metavar="NAME", help="chat or responses, for openai.  [default: $CELL_MODEL_API]"),
    click.option("--timeout", type=click.IntRange(1), metavar="SECONDS", help="For one answer.  [default: 300]"),
)


def _require_extra() -> None:
    """Most of its packages are imported only when they are used, which would be halfway through a command."""
    import_extra("tantivy", "agent")


def part(name: str) -> Any:
    """Import a module of `cell_agent`, or say which extra to install."""
    _require_extra()
    return import_extra(f"cell_agent.{name}", "agent")


def with_states(do: Callable[[Any], dict[str, Any]], layout: str = "fields", *, deploys: bool = False) -> None:
    """Call `do` with the states of this project's agent, and show its answer."""
    with open_agent(create=deploys) as node:
        projects = part("projects")
        answer = do((projects.claim_agent if deploys else projects.find_agent)(node, Path()))
    show({name: value for name, value in answer.items() if name not in ("cell", "head")}, layout)


@contextmanager
def open_agent(create: bool = False) -> Iterator[cell.Node]:
    _require_extra()
    with open_node(create=create, waits=True) as node:
        yield node


def open_to_run(*, create: bool) -> cell.Node:
    """Open the store for a command that drives a run."""
    require_owner()
    _require_extra()
    logging.getLogger("cell").addHandler(logging.NullHandler())  # A run reports its own trouble.
    # Importing a model's SDK makes many objects that stay, so searching them for cycles only costs time.
    gc.set_threshold(YOUNG_OBJECTS)
    return open_node(create=create, long=True)


def with_ways_on(error: cell.Error, go_on: str) -> cell.Error:
    """Add to the error of a run that has stalled the commands that continue it and that give it up."""
    if not error.details.get("stalled"):
        return error
    give_up = fields({"next": f"cell deny {error.details['cell']} {error.details['operation']}"})["next"]
    return type(error)(f"{error}: `{go_on}`. To give it up: `{give_up}`", **error.details)
