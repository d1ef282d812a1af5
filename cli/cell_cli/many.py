"""The options that choose cells, and listing them or running a command on them all."""

import gc
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import click

from cell import Answer, Invalid, Node
from cell.client.pages import Page
from cell_cli.common import all_tenants_option, fields, gather, note_other_tenants, open_node, options, show
from cell_cli.output import progress_bar
from cell_model.errors import BY_CODE

FILTERS = ("program", "where", "status")

program_and_where = options(
    click.option("--program", metavar="NAME", help="Only this program's cells."),
    click.option("--where", metavar="EXPRESSION", help="Only cells for which this rune expression is true."),
)
# A command with these takes `reference`, and passes its other keywords to `is_for_many` and `act_on_many`.
cell_or_many = options(
    click.argument("reference", metavar="[CELL]", required=False),
    program_and_where,
    click.option("--status", help="Only cells with this status, lifecycle or ending."),
    click.option("--dry-run", is_flag=True, help="Count the cells that the filters choose, and change nothing."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask before changing many cells."),
)
page_options = options(
    click.option("--limit", type=click.IntRange(1), metavar="N", help="At most this many rows.  [default: all]"),
    click.option("--after", metavar="NEXT", help="Go on from the `next` of the page before."),
    all_tenants_option,
)


def show_list(name: str, read: Callable[[Node], Page[Any]], all_tenants: bool, asked: dict[str, Any]) -> None:
    """Print rows under `name`, in the layout of that name. If a page was `asked` for, its `next` is printed too."""
    gc.set_threshold(100_000)  # The rows all stay until they are printed, so a search for cycles finds little.
    if asked["limit"] is None and asked["after"] is None:
        return show({name: gather(read, all_tenants)}, name)
    if all_tenants:
        raise click.UsageError("A page is of one tenant, so --limit and --after cannot go with --all-tenants.")
    with open_node(long=True) as node:
        if not (page := read(node)) and asked["after"] is None:
            note_other_tenants(node)
    show({name: [*map(fields, page)], "next": page.next}, name)


def is_for_many(reference: str | None, choice: dict[str, Any]) -> bool:
    is_filtered = any(choice[name] is not None for name in FILTERS)
    if is_filtered == (reference is not None):
        raise click.UsageError("Give either a CELL, or any of --program, --where and --status.")
    if choice["dry_run"] and not is_filtered:
        raise click.UsageError("--dry-run counts the cells that filters choose, so it cannot go with a CELL.")
    return is_filtered


def act_on_many(
    verb: str, method: Callable[[Node], Callable[..., Answer]], *, destructive: bool, yes: bool, **arguments: Any
) -> None:
    """Run a node's method for many cells. A `destructive` one first says how many there are, and asks."""
    with open_node(long=True) as node, ExitStack() as bar:
        drawers: list[Callable[[int, int], None]] = []

        def confirm(count: int) -> bool:
            cells = f"{count:,} {'cell' if count == 1 else 'cells'}"
            if destructive and not yes:
                _ask(verb, cells, count)
            drawers.append(bar.enter_context(progress_bar(f"{verb} {cells}")))
            return True

        answer = fields(method(node)(confirm=confirm, progress=lambda *done: drawers[0](*done), **arguments))
    show(answer, "many")
    if refused := answer["refused"]:
        first = refused[0]
        raise BY_CODE[first["code"]](
            f"{len(refused):,} of {answer['matched']:,} cells refused. {first['name'] or 'The first'}: {first['error']}"
        )


def _ask(verb: str, cells: str, count: int) -> None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Invalid(f"this would {verb} {cells}, which cannot be undone. Add --yes to go ahead", matched=count)
    click.confirm(f"{verb.capitalize()} {cells}? That cannot be undone.", abort=True, err=True)
