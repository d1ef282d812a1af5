"""The JSON routes for cells and operations. Each names a command, and has its role."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from cell.core.request import Reply
from cell.server.api import Api, Call, Signed
from cell.server.commands import BIRTH, COMMANDS, NONCE, SENDER, STATES, perform, require_origin
from cell.server.fields import ABSENT, Field
from cell_model.errors import Invalid, NotFound

LONGEST_WAIT_SECONDS = 60
WAIT = {"wait": Field(float, None, "Stay until it is done, for at most these seconds.", 0, LONGEST_WAIT_SECONDS)}
SENDING = {**NONCE, **SENDER, "queue_only": Field(bool, False, "Admit it without running it."), **WAIT}

CELL = "/cells/{cell}"
OPERATION = CELL + "/operations/{operation}"
SPELLINGS = {"start": "from", "end": "to", "reference": "particle"}  # where a route's word is not the command's

# The routes that only hand their fields to a command.
PLAIN = [
    ("GET", "/cells", "cells", "A page of the tenant's cells."),
    ("GET", CELL, "inspect", "A cell's state, and what it waits for."),
    ("GET", CELL + "/history", "history", "A page of a cell's commits."),
    ("GET", CELL + "/records/{particle}", "show", "One commit, record or source."),
    ("GET", CELL + "/diff", "diff", "What changed in the state between two commits."),
    ("POST", CELL + "/pause", "pause", "Stop a cell from taking events and starting effects."),
    ("POST", CELL + "/resume", "resume", "Let a paused cell go on."),
    ("POST", CELL + "/cancel", "cancel", "End the live invocation."),
    ("POST", CELL + "/retire", "retire", "Cancel all work, for good."),
    ("POST", CELL + "/dismiss", "dismiss", "Clear the notes of a bounce and of half-done events."),
    ("POST", CELL + "/grant", "grant", "Grant an act that the owner allows the tenant."),
    ("POST", CELL + "/revoke", "revoke", "Take a grant away."),
    ("POST", CELL + "/fork", "fork", "Make a new cell from this one's code, grants and state."),
    ("POST", CELL + "/verify", "verify", "Check and replay a cell's history."),
    ("POST", CELL + "/purge", "purge", "Remove a retired cell's content."),
    ("POST", "/verify", "verify", "Check and replay all the tenant's cells."),
    ("GET", "/operations", "pending", "A page of the tenant's open operations."),
    ("POST", OPERATION + "/take", "take", "Record an attempt, before carrying out the effect."),
    ("POST", OPERATION + "/outcome", "outcome", "Record that the effect happened, and run on."),
    ("POST", OPERATION + "/fail", "fail", "Record that the effect definitely did not happen."),
    ("POST", OPERATION + "/retry", "retry", "Offer the operation again, though it may have happened."),
    ("POST", OPERATION + "/approve", "approve", "Let an operation that waits for approval go ahead."),
    ("POST", OPERATION + "/deny", "deny", "Refuse an operation that waits for approval."),
]


def register(api: Api) -> None:
    def post(path: str, command: str, handler: Any, body: dict[str, Field]) -> None:
        api.route("POST", path, role=COMMANDS[command].role, query=STATES, body=body)(handler)

    post(CELL + "/events", "submit", submit, {"event": Field(object), **SENDING})  # first, as routes are tried in order
    post(CELL + "/batches", "submit_many", submit_many, {"events": Field(list), **SENDING})
    post(CELL + "/run", "run", run, WAIT)
    post("/cells", "create", create, BIRTH | {"initial": Field(object, ABSENT, "By default, the program's own.")})
    post(CELL + "/upgrade", "upgrade", upgrade, {**COMMANDS["upgrade"].arguments, "dry_run": Field(bool, False)})
    post("/settle", "settle", settle, {"rows": Field(list)})
    for method, path, command, summary in PLAIN:
        _add_plain(api, method, path, command, summary)
    api.route("GET", "/me", role="reader", query={})(me)
    api.route("GET", "/metrics", role="reader", query={}, gives="text/plain")(metrics)


def _add_plain(api: Api, method: str, path: str, command: str, summary: str) -> None:
    role, _, arguments = COMMANDS[command]
    spelled = {name: SPELLINGS.get(name, name) for name in arguments}
    fields = {word: arguments[name] for name, word in spelled.items() if f"{{{word}}}" not in path}
    query, body = (STATES | fields, None) if method == "GET" else (STATES, fields)

    @api.route(method, path, role=role, query=query, body=body, summary=summary)
    async def handle(call: Call) -> Signed | Reply:
        given = call.query | (call.body or {}) | call.path
        return await _ask(call, command, {name: given[word] for name, word in spelled.items()})


async def _ask(call: Call, command: str, arguments: dict[str, Any]) -> Signed | Reply:
    reply = await call.within.drive(perform(call, command, call.path.get("cell"), arguments), call.large)
    return _answer(call, reply, COMMANDS[command].writes)


async def _advance(call: Call, command: str, **arguments: Any) -> Signed | Reply:
    tenant, wait = call.within, call.body["wait"]
    require_origin(call, arguments)
    return _answer(
        call, await tenant.drive(tenant.advance(command, call.path["cell"], wait, **arguments), call.large, wait)
    )


def _answer(call: Call, reply: Reply, writes: bool = True) -> Signed | Reply:
    if not call.query["states"]:
        reply.pop("state", None)
    shown = call.within.view(reply).raw
    return Signed(shown, shown["cell"], shown.get("head")) if writes else shown


async def create(call: Call) -> Signed | Reply:
    """Make a cell. With a name or a nonce, the same request gives the same cell again."""
    values = [call.body.pop("initial")] if "initial" in call.body else []
    return await _ask(call, "create", call.body | {"values": values})


async def submit(call: Call) -> Signed | Reply:
    """Give a cell an event, and run it."""
    body = call.body
    event = {"value": body["event"], "nonce": body["nonce"], "origin": body["origin"], "context": body["context"]}
    if _only_queues(body):
        return await _ask(call, "enqueue", event)
    return await _advance(call, "submit", **event)


async def submit_many(call: Call) -> Signed | Reply:
    """Give a cell many events. The nth has the nonce NONCE:n, so a repeat adds only what is missing."""
    body, tenant = call.body, call.within
    command, wait = ("enqueue_many", 0) if _only_queues(body) else ("submit_many", body["wait"])
    sender = {name: body[name] for name in SENDER}
    require_origin(call, sender)
    flow = tenant.submit_many(command, call.path["cell"], body["events"], body["nonce"], wait, None, **sender)
    return _answer(call, (await tenant.drive(flow, call.large, wait)).raw)


def _only_queues(body: dict[str, Any]) -> bool:
    if body["queue_only"] and body["wait"] is not None:
        raise Invalid("`queue_only` does not run the event, so it cannot go with `wait`")
    return bool(body["queue_only"])


async def run(call: Call) -> Signed | Reply:
    """Advance a cell until it has to wait."""
    return await _advance(call, "run")


async def upgrade(call: Call) -> Signed | Reply:
    """Give a cell new code. `dry_run` changes nothing, and replays past events on it."""
    return await _ask(call, "rehearse" if call.body.pop("dry_run") else "upgrade", call.body)


def settle(call: Call) -> Reply:
    """Settle many attempts. A row is one of /operations, with `value`, `reason` or `retry: true` added."""
    rows = call.body["rows"]
    answer = call.node.settle(rows).raw
    refused = {refusal["row"] for refusal in answer["refused"]}
    return answer | receipts(call, (row["cell"] for number, row in enumerate(rows, 1) if number not in refused))


def receipts(call: Call, cells: Iterable[str]) -> Reply:
    """For a write to many cells."""
    signed = {}
    for reference in dict.fromkeys(cells):
        with suppress(NotFound):  # purged since
            view = call.within.call("inspect", reference, at=None)
            signed[view["cell"]] = call.within.host.signer.receipt(call.tenant, view["cell"], view["head"])
    return {"receipts": list(signed.values())}


async def me(call: Call) -> Reply:
    """Who the credential is, and the public key of the store's receipts."""
    who = {"tenant": call.tenant, "tenant_id": call.tenant, "role": call.role, "credential": call.caller.credential}
    return who | {"public_key": call.within.host.signer.public_key}


async def metrics(call: Call) -> Response:
    """The tenant's requests and streams on this server, for Prometheus."""
    return Response(generate_latest(call.within.metrics), media_type=CONTENT_TYPE_LATEST)
