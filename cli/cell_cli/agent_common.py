"""What the agent layer's commands share. They import it only when they run, so `--help` needs no extra."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import cell
from cell.extras import import_extra
from cell_cli.common import open_node, options, show

workspace_option = click.option(
    "--workspace", type=click.Path(path_type=Path), default=".", metavar="DIR", help="Where its tools work."
)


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
