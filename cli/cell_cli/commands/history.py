"""Reading and using a cell's past."""

import os
import sys
from contextlib import redirect_stdout, suppress
from typing import Any

import click

import cell
from cell.client.imports import read_imports
from cell.extras import import_extra
from cell.stores.embedded import directory
from cell_cli.common import SETTINGS, act, ask_as_owner, cell_argument, command, fields, open_cell, open_node, show
from cell_cli.inputs import read_source, read_value
from cell_cli.loading import load_app
from cell_cli.output import progress_bar
from cell_engine.commands.access import SigningKey


@command("history", "cell history wallet", "cell history wallet --after 49 --limit 200")
@cell_argument
@click.option("--after", type=int, metavar="N", help="Start after the commit with this index.")
@click.option("--limit", type=int, default=50, show_default=True, metavar="K", help="Commits in the page.")
@click.option("--follow", is_flag=True, help="Go on printing commits as they come, one JSON object a line.")
@click.option("--format", "shape", type=click.Choice(["mermaid"]), help="Draw the page as a graph.")
def history(reference: str, after: int | None, limit: int, follow: bool, shape: str | None) -> None:
    """Show a cell's commits and their records, oldest first."""
    states = not SETTINGS.no_state
    if shape and follow:
        raise click.UsageError("--format draws one page, so it cannot go with --follow.")
    if shape:
        from cell_cli.terminal.mermaid import draw

        with open_cell(reference) as handle:
            graph = draw(handle.history(after, limit, states=states).history)
        if SETTINGS.json:
            show({"cell": handle.id, "mermaid": graph})
        else:
            click.echo(graph)
        return
    if not follow:
        act(reference, lambda handle: handle.history(after, limit, states=states), "history")
        return
    with open_cell(reference, long=True) as handle:
        try:
            for commit in handle.follow(after, states=states):
                show(commit, "commit")
        except KeyboardInterrupt:
            pass


@command("show", "cell show wallet 3f9a1c")
@cell_argument
@click.argument("particle")
def show_record(reference: str, particle: str) -> None:
    """Show one commit, record or source, and what it links to."""
    act(reference, lambda handle: handle.show(particle), "fields", long=True)


@command("diff", "cell diff wallet 3 7")
@cell_argument
@click.argument("start", metavar="FROM", type=click.IntRange(0))
@click.argument("end", metavar="TO", type=click.IntRange(0))
def diff(reference: str, start: int, end: int) -> None:
    """Show how the state changed between two commits. FROM and TO are indexes."""
    act(reference, lambda handle: handle.diff(start, end), "changes")


@command("verify", "cell verify", "cell verify wallet --head 9c41d07e", "cell verify --app shop.app:app")
@click.argument("reference", metavar="[CELL]", required=False)
@click.option("--head", metavar="COMMIT", help="A commit that you noted earlier, which must still be in the chain.")
@click.option("--app", "target", metavar="MODULE:APP", help="Replay the Python cells on this app.")
@click.option(
    "--receipt", metavar="FILE", help="Check a server's receipt instead. With --public-key, it needs no store."
)
@click.option("--public-key", metavar="HEX", help="The key that must have signed it.  [default: the store's]")
def verify(
    reference: str | None, head: str | None, target: str | None, receipt: str | None, public_key: str | None
) -> None:
    """Check every particle, link and index, and replay every event. No effect runs.

    Python code is not stored, so its cells are replayed only with --app.
    """
    if receipt is not None:
        if reference is not None or head is not None or target is not None:
            raise click.UsageError("--receipt is checked without a store, so it cannot go with CELL, --head or --app.")
        return show(_check_receipt(read_value(f"@{receipt}"), public_key))
    if public_key is not None:
        raise click.UsageError("--public-key needs --receipt.")
    app = None if target is None else load_app(target)
    with redirect_stdout(sys.stderr), open_node(long=True) as node, progress_bar("verifying") as draw:
        answer = fields((node if reference is None else node.cell(reference)).verify(head=head, app=app, progress=draw))
    show(answer)


def _check_receipt(document: Any, public_key: str | None) -> Any:
    """Anyone can sign with a key of their own, so a store that is at hand says which key to expect."""
    receipts = import_extra("cell.server.receipts", "server")
    with suppress(cell.NotFound, cell.Legacy):
        if public_key is None and not directory.is_server(directory.choose(SETTINGS.store)):
            seed = ask_as_owner(SigningKey()).seed
            public_key = receipts.Signer(seed).public_key if seed else None
    return receipts.verify(document, public_key)


@command("fork", "cell fork wallet --at 3 --name what-if")
@cell_argument
@click.option("--at", type=click.IntRange(0), metavar="INDEX", help="As that commit left it.  [default: now]")
@click.option("--name", help="The new cell's name.")
@click.option("--nonce", help="The same nonce gives the same fork again.")
def fork(reference: str, at: int | None, name: str | None, nonce: str | None) -> None:
    """Make a new cell from one's code, grants and state. No work in flight comes along."""
    act(reference, lambda handle: handle.fork(at, name=name, nonce=nonce))


@command(
    "upgrade", "cell upgrade wallet wallet.rune --dry-run", "cell upgrade counter v2.rune --migrate '{total: ~mem}'"
)
@cell_argument
@click.argument("file")
@click.option("--migrate", metavar="EXPRESSION", help="Rune, or @file, that makes the new state from ~mem.")
@click.option("--dry-run", is_flag=True, help="Change nothing: replay past events on the new code, and compare.")
def upgrade(reference: str, file: str, migrate: str | None, dry_run: bool) -> None:
    """Give a cell new code. A live invocation finishes on the old."""
    source, name = read_source(file), os.path.basename(file)
    imports = read_imports(source, file)
    cell.check(source, file=file, imports=imports)
    if migrate is not None and migrate.startswith("@"):
        migrate = read_source(migrate[1:])

    def rehearse(handle: cell.Handle) -> cell.View:
        with progress_bar("replaying") as draw:
            return handle.upgrade(source, migrate=migrate, file=name, imports=imports, dry_run=True, progress=draw)

    if dry_run:
        act(reference, rehearse, "rehearsal", long=True)
    else:
        act(reference, lambda handle: handle.upgrade(source, migrate=migrate, file=name, imports=imports))
