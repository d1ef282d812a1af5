"""Export and import. The bundle is the body: a client never names a file of the server's."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from starlette.responses import StreamingResponse

from cell.backup.commands import Export, Import, Imported
from cell.server.api import BYTES, Api, Call
from cell.server.bodies import pieces
from cell.server.fields import Field
from cell.server.resources import receipts
from cell.transport.http.address import COUNTS_HEADER
from cell_model import limits
from cell_model.errors import Error


def register(api: Api) -> None:
    api.route("GET", "/export", role="admin", query={"cell": Field(str, None)}, gives=BYTES, answer=bytes)(export)
    api.route("POST", "/import", role="admin", query={}, takes=BYTES, answer=Imported)(import_bundle)


@contextmanager
def _scratch_file() -> Iterator[str]:
    with TemporaryDirectory(prefix="cell-bundle-") as folder:
        path = os.path.join(folder, "bundle")
        try:
            yield path
        except Error as error:
            raise type(error)(str(error).replace(path, "that was sent"), **error.details) from None


def export(call: Call) -> StreamingResponse:
    """One cell, or all the tenant's, as a bundle."""
    with _scratch_file() as path:
        counts = call.within.ask(Export(path), call.query["cell"]).raw
        # The open file outlives its name, and goes when the answer has been sent.
        file = open(path, "rb")  # noqa: SIM115
    del counts["file"]

    def content() -> Iterator[bytes]:
        with file:
            yield from iter(partial(file.read, limits.MIB), b"")

    headers = {"content-length": str(counts["bytes"]), COUNTS_HEADER: json.dumps(counts)}
    return StreamingResponse(content(), headers=headers, media_type=BYTES)


async def import_bundle(call: Call) -> dict[str, Any]:
    """Add a bundle's cells, all or none."""
    host = call.within.host
    with _scratch_file() as path:
        with open(path, "wb") as file:
            async for piece in pieces(call.http, host.limits.bundle):
                file.write(piece)
        answer: Imported = await host.aside(call.within.ask, Import(path))
    return answer.raw | await host.aside(receipts, call, answer.imported)
