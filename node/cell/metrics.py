"""The figures of `status` as Prometheus metrics, and the port on which a worker gives them."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cell.log import log
from cell_engine.commands.status import StoreStatus
from cell_model.errors import Error, Invalid

REQUEST_SECONDS = 10  # A client that says nothing for this long is dropped.


class StatusMetrics(Collector):
    def __init__(self, statuses: Sequence[StoreStatus]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families = []

        def gauge(name: str, about: str, *labels: str) -> Callable[..., None]:
            family = GaugeMetricFamily(name, about, labels=("tenant", *labels))
            families.append(family)
            return lambda value, *words: family.add_metric([word or "" for word in words], value)

        attention = gauge("cell_attention", "What needs a person.", "reason")
        cells = gauge("cell_cells", "Cells, by status.", "program", "status")
        lifecycles = gauge("cell_cells_by_lifecycle", "Cells, by lifecycle.", "program", "lifecycle")
        endings = gauge("cell_workflows_ended", "Workflows that have ended and are not purged.", "program", "ending")
        faulted = gauge("cell_cells_faulted", "Cells that show a fault.", "program")
        operations = gauge("cell_operations", "Open operations.", "program", "act", "status")
        oldest = gauge("cell_oldest_wait_seconds", "The age of the longest wait.", "program", "act", "status")
        lag = gauge("cell_timer_lag_seconds", "For how long the most overdue timer has been due.")
        workers = gauge("cell_workers", "Live workers.")
        for status in self._statuses:
            tenant = status.tenant
            for reason, count in status.attention.items():
                attention(count, tenant, reason)
            for row in status.programs:
                for add, counts in ((cells, row.statuses), (lifecycles, row.lifecycles), (endings, row.endings)):
                    for word, count in counts.items():
                        add(count, tenant, row.program, word)
                faulted(row.faulted, tenant, row.program)
            for wait in status.waiting:
                oldest(wait.oldest_age_ms / 1000, tenant, wait.program, wait.act, wait.status)
                if wait.act:
                    operations(wait.count, tenant, wait.program, wait.act, wait.status)
            lag(status.timer_lag_ms / 1000, tenant)
            workers(len(status.workers), tenant)
        return families


def as_text(statuses: Sequence[StoreStatus]) -> bytes:
    return generate_latest(StatusMetrics(statuses))


@contextmanager
def serving(
    host: str, port: int, read: Callable[[], Sequence[StoreStatus]], check: Callable[[], object]
) -> Iterator[int]:
    """Answer `/metrics` and `/health` until the block ends, and give the port. `check` raises if all is not well."""

    class Handler(BaseHTTPRequestHandler):
        timeout = REQUEST_SECONDS

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            try:
                if path == "/metrics":
                    self._send(HTTPStatus.OK, as_text(read()), CONTENT_TYPE_LATEST)
                elif path == "/health":
                    check()
                    self._send_json(HTTPStatus.OK, ok=True)
                else:
                    self._send_json(HTTPStatus.NOT_FOUND, error="there are only /metrics and /health", code="not-found")
            except Error as error:  # The port asks for no credential, so the cause goes to the log alone.
                log().error("cannot answer %s: %s", path, error)
                reason = "the store cannot be used; the worker's log says why"
                self._send_json(HTTPStatus.SERVICE_UNAVAILABLE, error=reason, code=error.code)

        def _send_json(self, status: HTTPStatus, **fields: object) -> None:
            self._send(status, json.dumps(fields).encode(), "application/json")

        def _send(self, status: HTTPStatus, body: bytes, kind: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """A line for each scrape would drown the worker's log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise Invalid(f"cannot listen on port {port} of {host}: {error.strerror}. Give --metrics another") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="cell-metrics", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
