"""Backups, moves and removal."""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from typing import Any

import click

from cell import Error
from cell.backup import frames
from cell_cli.common import act, command, fields, open_node, show
from cell_cli.many import act_on_many, cell_or_many, is_for_many
from cell_cli.output import progress_bar


@command("export", "cell export backup.bundle", "cell export wallet - | gzip > wallet.bundle.gz")
@click.argument("words", metavar="[CELL] FILE", nargs=-1, required=True)
@click.option("--with-keys", is_flag=True, help="Add the API keys, tenants' terms and signing key. Keep it secret.")
def export(words: tuple[str, ...], with_keys: bool) -> None:
    """Write one cell, or the whole store, to a bundle. Others can go on writing meanwhile."""
    *references, file = words
    if len(references) > 1:
        raise click.UsageError("Give one CELL, or none for the whole store, and then the FILE.")
    if references and with_keys:
        raise click.UsageError("--with-keys is for a whole store or a tenant, so it cannot go with a CELL.")
    with tempfile.TemporaryDirectory() as scratch:
        path = os.path.join(scratch, "bundle") if file == "-" else file
        with open_node(long=True) as node, progress_bar("exporting") as draw:
            with suppress(Error):
                if not references and node.cell(file):
                    raise click.UsageError(f"{file!r} is a cell. Give a FILE after it, or write ./{file} for a file.")
            if references:
                answer = fields(node.cell(references[0]).export(path, progress=draw))
            else:
                answer = fields(node.export(path, with_keys=with_keys, progress=draw))
        if file != "-":
            return show(answer)
        with open(path, "rb") as bundle:
            shutil.copyfileobj(bundle, sys.stdout.buffer)


@command("import", "cell import backup.bundle --store restored.bbg")
@click.argument("file")
@click.option("--with-keys", is_flag=True, help="Restore its keys and tenants' terms too. Only for your own backups.")
def import_bundle(file: str, with_keys: bool) -> None:
    """Add a bundle's cells, all or none. A cell with work in flight arrives paused."""
    with tempfile.NamedTemporaryFile(prefix="standard-input-") as piped:
        if file == "-":
            shutil.copyfileobj(sys.stdin.buffer, piped)
            piped.flush()
            file = piped.name
        frames.check(file)  # A damaged bundle is refused before a store is made for it.
        with open_node(create=True, long=True) as node, progress_bar("importing") as draw:
            answer = fields(node.import_(file, with_keys=with_keys, progress=draw))
    show(answer)


@command("purge", "cell retire wallet && cell purge wallet", "cell purge --program order --status done")
@cell_or_many
@click.option("--drop-messages", is_flag=True, help="Even if messages to other cells are undelivered, and so lost.")
def purge(reference: str, drop_messages: bool, **choice: Any) -> None:
    """Remove a retired cell's content from the store, for good."""
    if is_for_many(reference, choice):
        return act_on_many("purge", lambda node: node.purge, destructive=True, drop_messages=drop_messages, **choice)
    act(reference, lambda handle: handle.purge(drop_messages=drop_messages), "fields", long=True)
