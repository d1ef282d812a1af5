"""The commands that stay until they are stopped: `work` and `serve`."""

import json
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import permutations
from pathlib import Path
from typing import Any

import click

from cell import Error, Node
from cell.client.connecting import open_session
from cell.extras import import_extra
from cell.worker.adapters import by_act
from cell.worker.threads import ThreadDriver
from cell_cli.adapters import adapter_options, gather_adapters
from cell_cli.agent_common import part
from cell_cli.commands.status import every_status
from cell_cli.common import SETTINGS, command, require_owner, show
from cell_engine.roles import ROLES
from cell_model.limits import MIB

IDLE_CHECK_SECONDS = 0.02
POSITIVE = click.IntRange(1)


def stop_on_signals(hurry: Callable[[], None]) -> threading.Event:
    """The first SIGTERM or Ctrl-C sets the event and calls `hurry`. The second ends the process as it stands."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        for either in (signal.SIGINT, signal.SIGTERM):
            signal.signal(either, signal.SIG_DFL)
        hurry()
        threading.Thread(target=stop.set).start()  # The interrupted thread may hold the event's lock.

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return stop


def _host_and_port(ctx: click.Context, option: click.Parameter, given: str | None) -> tuple[str, int] | None:
    if given is None:
        return None
    host, _, port = given.rpartition(":")
    return host.strip("[]") or "127.0.0.1", click.IntRange(0, 65535)(port, option, ctx)


def _agents(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, tuple[str, Path]]:
    """Return the role and the workspace for each tenant."""
    agents = {}
    for text in given:
        tenant, role, workspace = [*text.split(":", 2), "", ""][:3]
        if role not in ROLES[1:] or tenant in agents:
            raise click.BadParameter(f"give each tenant once, with a role from {', '.join(ROLES[1:])}")
        agents[tenant] = role, Path(workspace).resolve()
    if any(one.is_relative_to(other) for (_, one), (_, other) in permutations(agents.values(), 2)):
        raise click.BadParameter("tenants would read each other's files; give each a directory of its own")
    return agents


@contextmanager
def _watched(node: Node, address: tuple[str, int] | None) -> Iterator[None]:
    """Serve a worker's metrics and its health check, if an address is given."""
    if address is None:
        yield
        return
    host, wanted = address
    with import_extra("cell.metrics", "metrics").serving(
        host, wanted, lambda: every_status(node), node.tenants
    ) as port:
        click.echo(f"metrics are at http://{f'[{host}]' if ':' in host else host}:{port}/metrics", err=True)
        yield


@command(
    "work", "cell work adapters.py", "cell work shop.app:app", "cell work --exec 'charge=./charge.sh' --until-idle"
)
@adapter_options
@click.option("--until-idle", is_flag=True, help="Stop when there is nothing to do now. Later timers are left.")
@click.option(
    "--metrics", metavar="[HOST:]PORT", callback=_host_and_port, help="Answer /metrics and /health. HOST is 127.0.0.1."
)
def work(concurrency: int, until_idle: bool, metrics: tuple[str, int] | None, **given: Any) -> None:
    """Run adapters and an app, fire timers and deliver messages, until stopped.

    It takes a file or module that holds adapters, one `cell.App`, or both. The app is deployed first.

    Its adapters serve every tenant, unless --tenant names one.

    An --exec program gets the argument as JSON on standard input, and $CELL_OPERATION, $CELL_ATTEMPT, $CELL_ID and
    $CELL_ACT. It exits with 0 and prints the outcome as JSON. Or it gives a reason on standard error, and exits with
    10 for a definite failure or with 75 to be tried again. Anything else leaves the outcome unknown. A --lookup
    program prints the outcome, or exits with 10 if the effect has not happened.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    served = gather_adapters(given)
    adapters, app = by_act(served.adapters), served.app
    acts, programs = [*adapters, *(app.steps if app else ())], [*(app.programs if app else ())]
    session = open_session(SETTINGS.store, SETTINGS.tenant, create=True, serve=True)
    # Opening may wait long for another process, and until it is over a signal simply ends this one.
    driver, stop = ThreadDriver(session.link), stop_on_signals(session.link.hurry)
    # Standard output is for the answer alone.
    with redirect_stdout(sys.stderr), Node(session, driver) as node, _watched(node, metrics):
        worker = driver.run(session.start_worker(adapters, concurrency, runs_cells=True, app=app))
        if sys.stderr.isatty() and not until_idle:
            click.echo(f"working on {', '.join([*programs, *acts, 'timers and messages'])}; Ctrl-C stops", err=True)
        while not stop.wait(IDLE_CHECK_SECONDS if until_idle else 1.0):
            if worker.failure:
                raise worker.failure
            if until_idle and driver.run(worker.is_idle()):
                break
    show({"acts": sorted(acts), **({"programs": sorted(programs)} if app else {}), **worker.performer.reported})


@command(
    "serve",
    "cell serve --open",
    "cell key create --tenant acme",
    "cell serve adapters.py --port 3000",
    "cell serve shop.app:app",
)
@adapter_options
@click.option("--open", "opens_console", is_flag=True, help="Open the console, signed in by a link that works once.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=3000, show_default=True, help="0 picks a free one.")
@click.option("--certificate", metavar="FILE", help="Serve HTTPS with this PEM chain.")
@click.option("--private-key", metavar="FILE", help="The certificate's key, unless it is in the same file.")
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
@click.option(
    "--agent", "agents", multiple=True, metavar="TENANT:ROLE[:DIR]", callback=_agents,
    help="Run the tenant's agent in DIR, for this role and those above it.",
)  # fmt: skip
def serve(issuer: str | None, audience: str | None, agents: dict[str, tuple[str, Path]], **given: Any) -> None:
    """Serve the HTTP API and the console, and run adapters and an app, until stopped.

    It first prints one line of JSON with its url. Every request needs a key from `cell key create`, or a JWT.
    """
    if (issuer is None) != (audience is None) or (given["jwks"] and not issuer):
        raise click.UsageError("To accept JWTs, give both --issuer and --audience.")
    if given["private_key"] and not given["certificate"]:
        raise click.UsageError("--private-key needs --certificate.")
    if SETTINGS.tenant is not None:
        raise click.UsageError("A server is for every tenant, so it takes no --tenant: a key decides that.")
    require_owner()
    running = import_extra("cell.server.running", "server")
    of_issuer = {name: given.pop(name) for name in ("jwks", "tenant_claim", "role_claim")}
    limits = running.Limits(
        rate=given.pop("rate"),
        body=given.pop("max_body") * MIB,
        bundle=given.pop("max_bundle") * MIB,
        stall=given.pop("max_stall"),
    )
    served = gather_adapters(given)
    settings = running.Settings(
        store=SETTINGS.store,
        adapters=served.adapters,
        app=served.app,
        limits=limits,
        issuer=running.Issuer(issuer, audience, **of_issuer) if issuer else None,
        **given,
    )
    out = sys.stdout

    def announce(facts: dict[str, str]) -> None:
        """The server holds the store by now, so its agents can join it."""
        try:
            for tenant, (role, workspace) in agents.items():
                part("serving.registry").start_service(SETTINGS.store, tenant, role, workspace)
        except Error:
            part("serving.registry").stop_services()
            raise
        click.echo(json.dumps(facts), out)

    with redirect_stdout(sys.stderr):  # Standard output is for the announcement alone.
        running.serve(settings, announce, stop_on_signals)
