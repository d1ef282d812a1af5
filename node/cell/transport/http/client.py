"""The link to a server. A request goes to `POST /commands/NAME`, and a bundle travels as a body."""

import json
import os
from http.client import HTTPResponse, IncompleteRead
from urllib.parse import urlencode

from cell.backup.commands import Export, Exported, Import, Imported
from cell.link import Link
from cell.transport.encoding import decode_reply, envelope
from cell.transport.http.address import COUNTS_HEADER, Address
from cell.transport.http.connections import PATIENCE_SECONDS, Connections
from cell_engine.commands.base import Progress, Request
from cell_engine.replies import Finished, Reply
from cell_model import Chunks, limits
from cell_model.errors import Denied, Invalid
from cell_model.jsontext import to_json

KEY_VARIABLE = "CELL_API_KEY"


class HttpLink(Link):
    def __init__(self, url: str, key: str | None) -> None:
        address, key = Address(url), (os.environ.get(KEY_VARIABLE, "") if key is None else key).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise Denied(f"put a key in ${KEY_VARIABLE}. The store's owner makes one with `cell key create`")
        self._connections = Connections(address, key)
        # With no patience, a wrong address or key shows at once.
        self.tenant = self._connections.exchange("GET", "/me", None, json.load, patience=0)["tenant"]

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        match request.command:
            case Export(with_keys=True) | Import(with_keys=True):
                raise Denied("only the store's owner can move keys: give the directory or the database, not a server")
            case Export(path=path):
                return Finished(self._export(request.cell, path))
            case Import(path=path):
                return Finished(self._import(path))
        name = request.command.command_name
        try:
            body = to_json(envelope(request, Chunks())).encode()
        except (TypeError, ValueError):
            raise Invalid(f"an argument of `{name}` is of the wrong type, or is not valid Unicode") from None
        data = self._connections.exchange("POST", f"/commands/{name}", body, HTTPResponse.read, PATIENCE_SECONDS)
        return decode_reply(data, request, self.call)

    def _export(self, cell: str | None, path: str) -> Exported:
        from cell.backup.exporting import replacing

        def save(response: HTTPResponse) -> Exported:
            counts = json.loads(response.headers[COUNTS_HEADER])
            with replacing(path) as file:
                while piece := response.read(limits.MIB):
                    file.write(piece)
                if file.tell() != counts["bytes"]:
                    raise IncompleteRead(b"")
            return Exported(file=path, **counts)

        return self._connections.exchange("GET", f"/export?{urlencode({'cell': cell or ''})}", None, save)

    def _import(self, path: str) -> Imported:
        from cell.backup import frames

        frames.check(path)
        with open(path, "rb") as file:
            return Imported(**self._connections.exchange("POST", "/import", file, json.load))

    def close(self) -> None:
        self._connections.close()
