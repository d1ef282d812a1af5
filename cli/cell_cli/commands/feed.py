"""Reading all of a tenant's commits in order."""

from contextlib import suppress

import click

from cell_cli.common import SETTINGS, command, fields, open_node, show
from cell_engine.commands.feed import DEFAULT_PAGE


@command("feed", "cell feed --limit 10", "cell feed --after now --program order --follow")
@click.option("--after", metavar="CURSOR", help="The cursor of an earlier page, or `now`.  [default: the start]")
@click.option("--limit", type=int, default=DEFAULT_PAGE, show_default=True, metavar="N", help="Commits in a page.")
@click.option("--program", metavar="NAME", help="Only this program's cells.")
@click.option("--follow", is_flag=True, help="Go on printing pages as commits come, one JSON object a line.")
def feed(after: str | None, limit: int, program: str | None, follow: bool) -> None:
    """Show every cell's commits in one order, from a cursor."""
    states = not SETTINGS.no_state
    with open_node(long=True) as node:
        if follow:
            with suppress(KeyboardInterrupt):
                for page in node.follow(after, limit, program=program, states=states):
                    show(fields(page), "feed")
            return
        answer = fields(node.feed(after, limit, program=program, states=states))
    show(answer, "feed")
