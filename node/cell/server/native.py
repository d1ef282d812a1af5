"""`POST /commands/{name}`, which is how cell's own client speaks. Each command that has a role gets such a route.

It takes a request as the holder does, under the caller's request id and with a worker's taker. Its answer is msgpack,
so that a large state travels only if it is read.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response

from cell.server.api import Api, Call
from cell.transport.decoding import all_commands, read_request
from cell.transport.encoding import encode_reply
from cell.worker.steps import Flow
from cell_engine.acts import RUNTIME_ACTS
from cell_engine.commands.base import Command, Request
from cell_engine.replies import Reply
from cell_engine.roles import Caller
from cell_engine.rules.effects import Taker
from cell_engine.rules.throttles import pool_of
from cell_model.errors import Invalid

MSGPACK = "application/msgpack"


def register(api: Api) -> None:
    for name, kind in all_commands().items():
        if kind.role:
            summary = f"`{name}`, as cell's own client sends it."
            add = api.route(
                "POST", f"/commands/{name}", role=kind.role, summary=summary, gives=MSGPACK, answer=kind.answer_type
            )
            add(_handler(kind))


def _handler(kind: type[Command[Any]]) -> Callable[[Call], Awaitable[Response]]:
    def send(call: Call) -> Flow[Reply]:
        reply: Reply = yield _as_caller(read_request(kind, call.body, call.tenant), call.caller)
        return reply

    async def handle(call: Call) -> Response:
        reply = await call.within.drive(send(call), call.has_large_body)
        if kind.writes and reply.answer is not None and "receipt" in reply.answer.field_types:
            fields = reply.answer.raw
            fields["receipt"] = call.within.host.signer.receipt(call.tenant, fields["cell"], fields.get("head"))
        return Response(encode_reply(reply), media_type=MSGPACK)

    return handle


def _as_caller(request: Request, caller: Caller) -> Request:
    """The request within the caller's tenant and under the caller's name, whatever it says of itself."""
    return request._replace(
        command=request.command.on_behalf_of(caller),
        confined=True,
        taker=request.taker and _taker(request.taker, caller),
        watcher=request.watcher and caller.worker(request.watcher),
    )


def _taker(taker: Taker, caller: Caller) -> Taker:
    caller.require("operator")
    if served := RUNTIME_ACTS.keys() & taker.acts:
        raise Invalid(f"the runtime serves `{min(served)}` itself, so it cannot be taken")
    lease = taker.lease._replace(worker=caller.worker(taker.lease.worker), holds_store=False)
    return taker._replace(lease=lease, pool=pool_of(caller.tenant))
