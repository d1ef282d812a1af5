"""The core's requests, as a server takes them."""

import json
import threading
from collections.abc import Callable
from http.client import HTTPResponse, IncompleteRead
from typing import Any
from urllib.parse import urlencode

from cell.backup import frames
from cell.backup.exporting import replacing
from cell.core.board import ALARM
from cell.core.request import LONGEST_POLL_SECONDS, Progress, Reply, Request
from cell.remote.address import COUNTS_HEADER
from cell.remote.transport import PATIENCE_SECONDS, Transport
from cell.sharing.wire import frozen_arguments
from cell_model import Chunks, limits, unpack
from cell_model.errors import Invalid
from cell_model.jsontext import to_json

ASKED_AGAIN = ("offers", "renew")  # by the worker, soon; to wait for a server here would keep it from stopping


class Client:
    holds_store = False

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._recalled = threading.Event()
        me = transport.exchange("GET", "/me", None, json.load, patience=0)  # a wrong address or key shows at once
        self.tenant: str = me["tenant"]

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        match request.command:
            case "offers" if ALARM in request.arguments["acts"]:  # the server fires timers and delivers messages
                self._recalled.wait(request.arguments["seconds"])
                return {"offers": []}
            case "recall":
                self._recalled.set()
                return {}
            case "export":
                return self._export(request, request.arguments["path"])
            case "import_bundle":
                return self._import(request, request.arguments["path"])
        patience = 0 if request.command in ASKED_AGAIN else PATIENCE_SECONDS
        path = f"/commands/{request.command}"
        data = self._transport.exchange("POST", path, _envelope(request), HTTPResponse.read, patience)

        def fetch(particle: bytes) -> Any:
            """Large nouns come as references, and their chunks are fetched if and when they are read."""
            return self.call(Request("chunk", request.tenant, "", reply["cell"], {"particle": particle}))["data"]

        reply: Reply = unpack(data, Chunks(fetch))
        return reply

    def call_at_once(self, request: Request) -> tuple[Reply, Callable[[], None]] | None:
        return None

    def _export(self, request: Request, path: str) -> Reply:
        def save(response: HTTPResponse) -> Reply:
            counts: Reply = json.loads(response.headers[COUNTS_HEADER])
            with replacing(path) as file:
                while piece := response.read(limits.MIB):
                    file.write(piece)
                if file.tell() != counts["bytes"]:
                    raise IncompleteRead(b"")
            return {"file": path, **counts}

        return self._transport.exchange("GET", f"/export?{urlencode({'cell': request.cell or ''})}", None, save)

    def _import(self, request: Request, path: str) -> Reply:
        frames.check(path)
        with open(path, "rb") as file:
            answer: Reply = self._transport.exchange("POST", "/import", file, json.load)
        return answer

    def close(self) -> None:
        self._recalled.set()
        self._transport.close()


def _envelope(request: Request) -> bytes:
    arguments, taker, follow = frozen_arguments(request, Chunks()), request.taker, request.follow
    match request.command:
        case "chunk":
            arguments["particle"] = arguments["particle"].hex()
        case "renew":
            arguments["lease"] = arguments["lease"].worker
        case "wait":
            arguments["seconds"] = min(arguments["seconds"], LONGEST_POLL_SECONDS)  # JSON has no infinity
    envelope = {
        "id": request.id or "0" * 32,  # a read needs none
        "cell": request.cell,
        "arguments": arguments,
        "taker": taker and {"worker": taker.lease.worker, "acts": taker.acts, "room": taker.room},
        "follow": follow and follow._asdict(),
    }
    try:
        return to_json(envelope).encode()
    except ValueError:
        raise Invalid(f"an argument of `{request.command}` is too large a number, or is not valid Unicode") from None
