"""The server, and who may use it."""

import json
import sys
from contextlib import closing, redirect_stdout
from typing import Any

import click

from cell import Denied
from cell.connecting import open_session
from cell.extras import import_extra
from cell.server import keys
from cell.stores import directory
from cell_cli.common import SETTINGS, command, group, show
from cell_model.limits import MIB

POSITIVE = click.IntRange(1)


def require_owner() -> None:
    if directory.choose(SETTINGS.store).startswith(("http://", "https://")):
        raise Denied("only the store's owner can do that: give --store its directory or database, not a server")


def ask(name: str, tenant: str | None = None, create: bool = False, **arguments: Any) -> dict[str, Any]:
    require_owner()
    tenant = SETTINGS.tenant if tenant is None else tenant
    session = open_session(SETTINGS.store, tenant, create=create)
    with closing(session):
        return session.link.call(session.request(name, None, **arguments))


@command("serve", "cell key create --tenant acme", "cell serve adapters.py --port 3000")
@click.argument("file", metavar="[ADAPTERS.py]", required=False)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=3000, show_default=True, help="0 picks a free one.")
@click.option("--certificate", metavar="FILE", help="Serve HTTPS with this PEM chain.")
@click.option("--private-key", metavar="FILE", help="The certificate's key, unless it is in the same file.")
@click.option("--exec", "commands", multiple=True, metavar="ACT=COMMAND", help="Let a program be an act's adapter.")
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=16, show_default=True, help="Effects at once.")
@click.option("--rate", type=POSITIVE, default=10_000, show_default=True, help="Requests a second, for each tenant.")
@click.option("--max-body", type=POSITIVE, default=32, show_default=True, metavar="MIB", help="The largest request.")
@click.option("--max-bundle", type=POSITIVE, default=1024, show_default=True, metavar="MIB", help="The largest import.")
@click.option(
    "--max-stall", type=click.FloatRange(0.1), default=10, show_default=True, metavar="SECONDS",
    help="End a stream whose reader takes nothing for this long.",
)  # fmt: skip
@click.option("--issuer", metavar="URL", help="Also accept JWTs from this OAuth or OIDC issuer.")
@click.option("--audience", help="The audience that its tokens must name.")
@click.option("--jwks", metavar="URL|FILE", help="Its keys.  [default: ask the issuer]")
@click.option("--tenant-claim", default="tenant", show_default=True, help="The claim that names the tenant.")
@click.option("--role-claim", default="role", show_default=True, help="The claim that names the role.")
@click.option("--access-log", is_flag=True, help="Log each request.")
def serve(file: str | None, commands: tuple[str, ...], issuer: str | None, audience: str | None, **given: Any) -> None:
    """Serve the HTTP API and the console, and run adapters, until stopped.

    It first prints one line of JSON with its url. Every request needs a key from `cell key create`, or a JWT.
    """
    from cell_cli import working

    if (issuer is None) != (audience is None) or (given["jwks"] and not issuer):
        raise click.UsageError("To accept JWTs, give both --issuer and --audience.")
    if given["private_key"] and not given["certificate"]:
        raise click.UsageError("--private-key needs --certificate.")
    require_owner()
    running = import_extra("cell.server.running", "server")
    tokens = [given.pop(name) for name in ("jwks", "tenant_claim", "role_claim")]
    limits = given.pop("rate"), given.pop("max_body") * MIB, given.pop("max_bundle") * MIB, given.pop("max_stall")
    settings = running.Settings(
        store=SETTINGS.store,
        adapters=working.gather_adapters(file, commands, (), None),
        limits=running.Limits(*limits),
        issuer=running.Issuer(issuer, audience, *tokens) if issuer else None,
        **given,
    )
    out = sys.stdout
    with redirect_stdout(sys.stderr):  # standard output is for that one line
        running.serve(settings, lambda facts: click.echo(json.dumps(facts), out), working.stop_on_signals())


@group("key", "cell key create --tenant acme")
def key_group() -> None:
    """Make, list and revoke API keys."""


@command("create", "cell key create --tenant acme --role submitter")
@click.option("--role", type=click.Choice(keys.ROLES), default="admin", show_default=True)
@click.option("--expires", type=POSITIVE, metavar="SECONDS", help="Its lifetime.  [default: until revoked]")
def create_key(role: str, expires: int | None) -> None:
    """Make a key for a tenant. It is shown only now: the store keeps a hash."""
    key = keys.mint()
    made = ask("create_key", create=True, **keys.fingerprint(key), role=role, seconds=expires)
    show({"key": key, "tenant_id": made["tenant"], **made})


@command("list", "cell key list")
def list_keys() -> None:
    """List the keys, without their secrets: every tenant's, unless --tenant names another than `local`."""
    show({"keys": [key for key in ask("list_keys")["keys"] if SETTINGS.tenant in ("local", key["tenant"])]})


@command("revoke", "cell key revoke 3f9a1c77b20e")
@click.argument("key")
def revoke_key(key: str) -> None:
    """Revoke a key, given its id or itself. When this returns, no server honours it."""
    show(ask("revoke_key", id=keys.id_of(key)))


@group("tenant", "cell tenant allow acme charge")
def tenant_group() -> None:
    """Decide which acts a tenant's keys may grant."""


@command("allow", "cell tenant allow acme charge refund")
@click.argument("name", metavar="TENANT")
@click.argument("acts", metavar="[ACT]...", nargs=-1)
@click.option("--steps", type=POSITIVE, metavar="N", help="The highest step limit that it may give a cell.")
def allow_acts(name: str, acts: tuple[str, ...], steps: int | None) -> None:
    """Let a tenant grant these acts, and so reach your adapters for them."""
    if not acts and steps is None:
        raise click.UsageError("Give an ACT or --steps.")
    show(ask("allow_acts", name, create=True, acts=[*acts], steps=steps))


@command("revoke", "cell tenant revoke acme charge")
@click.argument("name", metavar="TENANT")
@click.argument("acts", metavar="ACT...", nargs=-1, required=True)
def withdraw_acts(name: str, acts: tuple[str, ...]) -> None:
    """Withdraw acts from a tenant, and revoke them in all its cells."""
    show(ask("withdraw_acts", name, acts=[*acts]))


@command("list", "cell tenant list")
def list_tenants() -> None:
    """List the tenants that have keys or terms, with what they may grant."""
    show(ask("list_tenants"))


for subcommand in (create_key, list_keys, revoke_key):
    key_group.add_command(subcommand)
for subcommand in (allow_acts, withdraw_acts, list_tenants):
    tenant_group.add_command(subcommand)
