"""Who may use the server: keys, and what each tenant may grant."""

import time

import click

from cell.server import keys
from cell_cli.common import SETTINGS, ask_as_owner, command, group, show
from cell_engine.commands.access import TRUSTED_SECONDS, CreateKey, ListKeys, RevokeKey
from cell_engine.commands.tenants import AllowActs, ListTerms, WithdrawActs
from cell_engine.roles import ROLES


@group("key", "cell key create --tenant acme")
def key_group() -> None:
    """Make, list and revoke API keys."""


@command("create", "cell key create --tenant acme --role submitter", under=key_group)
@click.option("--role", type=click.Choice(ROLES), default="admin", show_default=True, help="What the key may do.")
@click.option("--expires", type=click.IntRange(1), metavar="SECONDS", help="Its lifetime.  [default: until revoked]")
def create_key(role: str, expires: int | None) -> None:
    """Make a key for a tenant. It is shown only now: the store keeps a hash."""
    key = keys.mint()
    made = ask_as_owner(CreateKey(keys.id_of(key), keys.hash_of(key), role, expires), create=True).key
    assert made
    show({"key": key, "tenant_id": made.tenant, **made})


@command("list", "cell key list", under=key_group)
def list_keys() -> None:
    """List the keys, without their secrets: every tenant's, unless --tenant names one."""
    show({"keys": [key for key in ask_as_owner(ListKeys()).api_keys if SETTINGS.tenant in (None, key.tenant)]}, "rows")


@command("revoke", "cell key revoke 3f9a1c77b20e", under=key_group)
@click.argument("key")
def revoke_key(key: str) -> None:
    """Revoke a key, given its id or itself. When this returns, no server honours it."""
    revoked = ask_as_owner(RevokeKey(keys.id_of(key))).key
    time.sleep(TRUSTED_SECONDS)  # A server trusts what it has read of a key for this long.
    show(dict(revoked or {}))


@group("tenant", "cell tenant allow acme charge")
def tenant_group() -> None:
    """Decide which acts a tenant's keys may grant."""


@command("allow", "cell tenant allow acme charge refund", under=tenant_group)
@click.argument("name", metavar="TENANT")
@click.argument("acts", metavar="[ACT]...", nargs=-1)
@click.option("--steps", type=click.IntRange(1), metavar="N", help="The highest step limit that it may give a cell.")
def allow_acts(name: str, acts: tuple[str, ...], steps: int | None) -> None:
    """Let a tenant grant these acts, and so reach your adapters for them."""
    if not acts and steps is None:
        raise click.UsageError("Give an ACT or --steps.")
    show(dict(ask_as_owner(AllowActs([*acts], steps), name, create=True)))


@command("revoke", "cell tenant revoke acme charge", under=tenant_group)
@click.argument("name", metavar="TENANT")
@click.argument("acts", metavar="ACT...", nargs=-1, required=True)
def withdraw_acts(name: str, acts: tuple[str, ...]) -> None:
    """Withdraw acts from a tenant, and revoke them in all its cells."""
    show(dict(ask_as_owner(WithdrawActs([*acts]), name)))


@command("list", "cell tenant list", under=tenant_group)
def list_tenants() -> None:
    """List the tenants that have cells, keys or terms, with what they may grant."""
    show(dict(ask_as_owner(ListTerms())), "rows")
