"""The figures of a store."""

import sys

import click

from cell import Node
from cell_cli.common import command, each_tenant, note_other_tenants, open_node, show
from cell_engine.commands.status import StoreStatus


def every_status(node: Node) -> list[StoreStatus]:
    """One for each tenant that the node reaches. An empty store still has one, so that its figures are zeros."""
    return [own.status() for own in each_tenant(node)] or [node.status()]


@command("status", "cell status", "cell status --check --all-tenants")
@click.option("--check", is_flag=True, help="Exit with 1 if something needs a person.")
@click.option("--all-tenants", is_flag=True, help="Every tenant's figures, as a list under `tenants`.")
def status(check: bool, all_tenants: bool) -> None:
    """Count the cells and what waits, and say what needs a person."""
    with open_node() as node:
        found = [dict(each) for each in (every_status(node) if all_tenants else [node.status()])]
        if not (all_tenants or found[0]["cells"]):
            note_other_tenants(node)
    is_ok = all(each["ok"] for each in found)
    show({"ok": is_ok, "tenants": found} if all_tenants else found[0], "status")
    if check and not is_ok:
        sys.exit(1)
