"""Listening, logging and stopping."""

import json
import logging
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import uvicorn
import uvloop

from cell.link import Link
from cell.log import log
from cell.python.app import App as PythonApp
from cell.server.app import ACCESS_LOG, App
from cell.server.assembly import assemble
from cell.server.connections import Connection, StreamConnection
from cell.server.host import Host, Limits
from cell.server.invitation import Invitation, opened_in_browser, require_loopback
from cell.server.issuer import Issuer
from cell.stores.embedded import directory
from cell.worker.adapters import Adapter
from cell_model import limits
from cell_model.errors import Invalid

__all__ = ["Issuer", "Limits", "Settings", "serve"]

# A server that stops waits this long for the requests under way. It waits for effects without a bound.
PARTING_SECONDS = 10
KEEP_ALIVE_SECONDS = 75
LARGEST_GREETING = 16 * limits.MIB
# A request takes the interpreter back from a long rune program a dozen times, and by default waits 5 ms for each.
SWITCH_SECONDS = 0.001


class Settings(NamedTuple):
    store: str | None
    host: str
    port: int
    certificate: str | None
    private_key: str | None
    adapters: list[Adapter]
    app: PythonApp | None
    concurrency: int
    limits: Limits
    issuer: Issuer | None
    access_log: bool
    opens_console: bool


class JsonLines(logging.Formatter):
    """An exception's text may quote a payload, so only its type and its frames are written."""

    def format(self, record: logging.LogRecord) -> str:
        message = getattr(record, "discreet", None) or record.getMessage()
        line = {"at": round(record.created * 1000), "level": record.levelname.lower(), "message": message}
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line |= {"exception": type(error).__name__, "frames": [f"{at.filename}:{at.lineno}" for at in frames]}
        return json.dumps(line | getattr(record, "facts", {}))


# It takes over SIGTERM and Ctrl-C. A signal then calls the function that it is given, and sets the event.
StopOnSignals = Callable[[Callable[[], None]], threading.Event]


class Stopping:
    """Opening the store may wait long for another process. Until that is over, a signal simply ends this one."""

    def __init__(self, stop_on_signals: StopOnSignals) -> None:
        self._stop_on_signals = stop_on_signals

    def watch(self, link: Link) -> None:
        self.hurry = link.hurry
        self.asked = self._stop_on_signals(link.hurry)


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, host: Host, stopping: Stopping) -> None:
        super().__init__(config)
        self._host, self._stopping = host, stopping

    async def on_tick(self, counter: int) -> bool:
        must_stop = await super().on_tick(counter) or self._stopping.asked.is_set() or self._host.failure is not None
        if must_stop:
            self._stopping.hurry()  # The requests under way must not wait for a holder that has been stopped.
        return must_stop


def serve(settings: Settings, announce: Callable[[dict[str, str]], None], stop_on_signals: StopOnSignals) -> None:
    """Serve until a signal comes or the store fails."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    log().setLevel(logging.INFO)
    ACCESS_LOG.setLevel(logging.INFO if settings.access_log else logging.WARNING)
    sys.setswitchinterval(SWITCH_SECONDS)
    with _listen(settings.host, settings.port) as listener:
        if settings.opens_console:
            require_loopback(listener.getsockname()[0])
        uvloop.run(_serve(settings, listener, announce, Stopping(stop_on_signals)))
    log().info("stopped")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise Invalid(f"cannot listen on port {port} of {host}: {error}. `--port 0` picks a free one") from None


async def _serve(
    settings: Settings, listener: socket.socket, announce: Callable[[dict[str, str]], None], stopping: Stopping
) -> None:
    api = assemble(directory.choose(settings.store))
    adapters = [*settings.adapters, *api.adapters]
    host = Host(api.store, adapters, settings.app, settings.concurrency, settings.limits)
    host.on_connected = stopping.watch
    async with host:
        invitation = Invitation() if settings.opens_console else None
        config = _configure(App(api, host, settings.issuer, invitation), settings)
        name = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"{'https' if config.is_ssl else 'http'}://{name}:{listener.getsockname()[1]}"
        link = invitation and invitation.link(url)
        announce({"url": url, "public_key": host.signer.public_key} | ({"link": link} if link else {}))
        log().info("serving", extra={"facts": {"url": url}})
        try:
            with opened_in_browser(link) if link else nullcontext():
                await Server(config, host, stopping).serve([listener])
        finally:
            for finish in api.on_stop:
                await host.aside(finish)
        if host.failure:
            raise host.failure


def _configure(app: App, settings: Settings) -> uvicorn.Config:
    config = uvicorn.Config(
        app, http=Connection, ws=StreamConnection, lifespan="off", interface="asgi3",
        log_config=None, access_log=False, proxy_headers=False, server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS, timeout_graceful_shutdown=PARTING_SECONDS,
        ws_max_size=LARGEST_GREETING, ws_per_message_deflate=False,
        ssl_certfile=settings.certificate, ssl_keyfile=settings.private_key,
    )  # fmt: skip
    try:
        config.load()
    except OSError as error:
        raise Invalid(f"cannot use the certificate {settings.certificate} and its private key: {error}") from None
    return config
