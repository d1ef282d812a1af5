"""The routes of the commands on many cells."""

from typing import Any

from cell.client.many import on_many
from cell.server.api import Api, Call
from cell.server.declared import fields_of, summary_of
from cell.server.fields import Field
from cell.server.resources import receipts
from cell.transport.decoding import all_commands
from cell_engine.commands.many import Many, ManyResult, PurgeMany

BATCH_FIELDS = ("after", "cells", "is_last")  # The server fills these in.
DRY_RUN = {"dry_run": Field(bool, False, "Only find the cells, and count them.")}


def register(api: Api) -> None:
    for kind in all_commands().values():
        if issubclass(kind, Many):
            _add_route(api, kind)


def _add_route(api: Api, kind: type[Many]) -> None:
    assert kind.role
    method, path = kind.many_route.split()
    body = {name: field for name, field in fields_of(kind).items() if name not in BATCH_FIELDS} | DRY_RUN

    @api.route(method, path, role=kind.role, query={}, body=body, summary=summary_of(kind), answer=ManyResult)
    def handle(call: Call) -> dict[str, Any]:
        result: ManyResult = call.node._drive(on_many(call.within.session, kind, **call.body))
        changed = result.cells if result.done else []
        if kind is PurgeMany:
            return result.raw | {"receipts": [call.within.host.signer.receipt(call.tenant, id, None) for id in changed]}
        return result.raw | receipts(call, changed)
