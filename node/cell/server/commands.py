"""The commands that a credential can reach: the role and the arguments of each. No other gets to the holder.

`POST /commands/{name}` takes one as the core does, under the caller's request id and with a worker's taker. That is
how cell's own client speaks. Its answer is msgpack, so that a large state travels only if it is read.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from starlette.responses import Response

from cell.core.board import ALARM
from cell.core.listing import PAGE
from cell.core.request import Follow, Reply
from cell.flows import Flow
from cell.handle import DEFAULT_ORIGIN
from cell.server.api import Api, Call
from cell.server.credentials import require
from cell.server.fields import Field, Fields, read_body
from cell_engine import checks
from cell_engine.acts import RUNTIME_ACTS
from cell_engine.effects import Taker
from cell_engine.leases import Lease
from cell_engine.state import READY
from cell_model import digest, pack
from cell_model.errors import Invalid, Limit

MSGPACK = "application/msgpack"
PARTICLE = "[0-9a-f]{64}"
LONGEST_OFFER_SECONDS = 0.5  # a remote worker cannot stop sooner
MOST_ACTS = 1000
ADMIN_ORIGINS = "admin:"  # so that a program can keep events from lower roles, by looking at ~origin

TEXT, OPTIONAL_TEXT, INDEX = Field(str), Field(str, None), Field(int, least=0)
AT = {"at": Field(int, None, "The index of a commit.", least=0)}
NONCE = {"nonce": Field(str, None, "Makes it safe to repeat. The header Idempotency-Key says the same.")}
STATES = {"states": Field(bool, True, "False leaves the states out.")}
SENDER = {"origin": Field(str, DEFAULT_ORIGIN), "context": OPTIONAL_TEXT}
SOURCE = {"source": Field(str, about="A rune program."), "file": Field(str, "<source>")}
BIRTH = SOURCE | {
    "allow": Field(list[str], []), "ask": Field(list[str], []), "steps": Field(int, None, least=1),
    "name": OPTIONAL_TEXT, **NONCE,
}  # fmt: skip
EVENT = {"value": Field(object), **NONCE, **SENDER}
BATCH = {"values": Field(list), "prefix": TEXT, "first": INDEX, **SENDER}
OPERATION = {"operation": TEXT}
ATTEMPT = OPERATION | {"attempt": TEXT}
FAILURE = ATTEMPT | {"reason": TEXT}
PAGING = {"after": Field(str, None, "The `next` of the page before."), "limit": Field(int, PAGE, least=1, most=PAGE)}
SECONDS = {"seconds": Field(float, least=0)}


class Command(NamedTuple):
    role: str
    writes: bool
    arguments: Fields


def _reads(role: str, **arguments: Fields) -> dict[str, Command]:
    return {name: Command(role, False, fields) for name, fields in arguments.items()}


def _writes(role: str, **arguments: Fields) -> dict[str, Command]:
    return {name: Command(role, True, fields) for name, fields in arguments.items()}


# fmt: off
COMMANDS = {
    **_reads(
        "reader", identify={}, tenants={},
        inspect=AT, show={"reference": TEXT}, diff={"start": INDEX, "end": INDEX},
        history={"after": Field(int, None, least=-1), "limit": Field(int, 50, least=1), **STATES},
        cells={"status": OPTIONAL_TEXT, "faulted": Field(bool, False), **STATES, **PAGING},
        pending={"act": OPTIONAL_TEXT, "status": OPTIONAL_TEXT, **PAGING},
        chunk={"particle": TEXT}, watch={"after": Field(int, least=-1, most=checks.LARGEST_COUNT), **SECONDS},
    ),
    **_writes(
        "submitter", submit=EVENT, enqueue=EVENT, submit_many=BATCH, enqueue_many=BATCH, run={},
        wait={"acts": Field(dict, None), "horizon": Field(int), **SECONDS},
    ),
    **_reads(
        "operator", verify={"head": Field(str, None, "A commit that must still be in the chain.")},
        offers={"acts": Field(list[str]), "most": Field(int, least=1, most=PAGE), "asker": TEXT, **SECONDS},
        renew={"lease": TEXT, "alive": Field(bool)}, idle={"acts": Field(dict)},
    ),
    **_writes(
        "operator", pause={"after_current": Field(bool, False, "Let the live invocation run to its end first.")},
        resume={}, cancel={}, dismiss={}, revoke={"act": TEXT}, claim={},
        take=OPERATION | {"taker": Field(str, None, "Recorded after the credential's name.")},
        approve=OPERATION | {"by": Field(str, None, "Recorded after the credential's name.")},
        deny=OPERATION | {"reason": OPTIONAL_TEXT}, outcome=ATTEMPT | {"value": Field(object)}, retry=ATTEMPT,
        fail=FAILURE, fail_and_run=FAILURE, doubt=FAILURE, settle={"values": Field(list)},
    ),
    **_reads("admin", rehearse=SOURCE | {"migrate": OPTIONAL_TEXT}),
    **_writes(
        "admin", create=BIRTH | {"values": Field(list, [])}, fork=AT | {"name": OPTIONAL_TEXT, **NONCE},
        grant={"act": TEXT, "ask": Field(bool, False)}, upgrade=SOURCE | {"migrate": OPTIONAL_TEXT},
        retire={}, purge={"drop_messages": Field(bool, False, "Even if that loses undelivered messages.")},
    ),
}
# fmt: on

ENVELOPE = {
    "id": Field(str, about="32 random hex digits, and the same when the request is sent again."),
    "cell": OPTIONAL_TEXT,
    "arguments": Field(dict, {}),
    "taker": Field(dict, None),
    "follow": Field(dict, None),
}
TAKER = {"worker": TEXT, "acts": Field(dict), "room": Field(int, least=0, most=1)}
FOLLOW = {"until": INDEX, "origin": OPTIONAL_TEXT, "nonce": OPTIONAL_TEXT}


def perform(call: Call, name: str, cell: str | None, arguments: dict[str, Any], **envelope: Any) -> Flow[Reply]:
    """Ask the holder, in the caller's tenant and under the caller's name."""
    require_origin(call, arguments)
    match name:
        case "offers":
            arguments["acts"], arguments["asker"] = (
                _worker_acts(arguments["acts"]),
                _lease(call, arguments["asker"]).worker,
            )
            arguments["seconds"] = min(arguments["seconds"], LONGEST_OFFER_SECONDS)
        case "idle":
            arguments["acts"] = _retry_policies(arguments["acts"])
        case "renew":
            arguments["lease"] = _lease(call, arguments["lease"])
        case "take" | "approve":
            who = "taker" if name == "take" else "by"
            arguments[who] = "/".join(filter(None, (call.caller.credential, arguments[who])))
        case "wait":
            if not envelope["follow"]:
                raise Invalid("`wait` needs `follow`")
            arguments["acts"] = arguments["acts"] and _retry_policies(arguments["acts"])
        case "chunk":
            arguments["particle"] = bytes.fromhex(_spelled(PARTICLE, arguments["particle"], "particle"))
        case "cells" if arguments["after"] is not None:
            _spelled(PARTICLE, arguments["after"], "after")
        case "pending" if arguments["after"] is not None:
            arguments["after"] = _spelled(rf"\w+:{PARTICLE}", arguments["after"], "after").split(":")
    reply: Reply = yield call.within.request(name, cell, **arguments)._replace(**envelope)
    if name == "pending" and reply["next"]:
        reply["next"] = ":".join(reply["next"])
    return reply


def require_origin(call: Call, arguments: dict[str, Any]) -> None:
    if arguments.get("origin", "").startswith(ADMIN_ORIGINS):
        require(call.caller, "admin")


def _spelled(pattern: str, text: str, field: str) -> str:
    if not re.fullmatch(pattern, text):
        raise Invalid(f"`{field}` is not one that this server gave")
    return text


def _worker_acts(acts: list[str]) -> list[str]:
    """Timers and messages are the server's to see to."""
    if len(acts) > MOST_ACTS:
        raise Limit(f"a worker serves at most {MOST_ACTS:,} acts; share them between several")
    return [act if act == READY else checks.act(act) for act in dict.fromkeys(acts) if act != ALARM]


def _lease(call: Call, worker: str) -> Lease:
    """Leases are store-wide, so the name is one that no other tenant can come by."""
    name = f"{call.caller.credential}/{worker}#{digest(call.tenant.encode()).hex()[:16]}"
    return Lease(checks.label(name, "a worker's name"), False)


def _retry_policies(acts: dict[str, Any]) -> dict[str, tuple[int, int]]:
    if not all(type(policy) is list and len(policy) == 2 for policy in acts.values()):
        raise Invalid("each of `acts` needs its number of attempts and its first back-off")
    return {
        checks.act(act): (checks.count(attempts, "`attempts`", 1), checks.count(backoff, "a back-off"))
        for act, (attempts, backoff) in acts.items()
    }


def _taker(call: Call, given: dict[str, Any]) -> Taker:
    require(call.caller, "operator")
    taker = read_body(TAKER, given)
    if served := RUNTIME_ACTS.keys() & taker["acts"]:
        raise Invalid(f"the runtime serves `{min(served)}` itself, so it cannot be taken")
    return Taker(_lease(call, taker["worker"]), _retry_policies(taker["acts"]), taker["room"])


def _handler(name: str, command: Command) -> Callable[[Call], Awaitable[Response]]:
    async def handle(call: Call) -> Response:
        body, host = call.body, call.within.host
        flow = perform(
            call, name, body["cell"], read_body(command.arguments, body["arguments"]),
            id=_spelled("[0-9a-f]{32}", body["id"], "id"),
            taker=None if body["taker"] is None else _taker(call, body["taker"]),
            follow=None if body["follow"] is None else Follow(**read_body(FOLLOW, body["follow"])),
        )  # fmt: skip
        reply = await call.within.drive(flow, call.large)
        if command.writes and ("head" in reply or "purged" in reply):
            reply["receipt"] = host.signer.receipt(call.tenant, reply["cell"], reply.get("head"))
        return Response(pack(reply), media_type=MSGPACK)

    return handle


def register(api: Api) -> None:
    for name, command in COMMANDS.items():
        summary = f"`{name}`, as cell's own client sends it."
        add = api.route("POST", f"/commands/{name}", role=command.role, body=ENVELOPE, summary=summary, gives=MSGPACK)
        add(_handler(name, command))
