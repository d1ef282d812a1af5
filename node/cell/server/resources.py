"""The JSON routes that do more than hand their fields to one command."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from cell.client import batches, workflows
from cell.metrics import as_text
from cell.server.api import Api, Call, Signed
from cell.server.declared import STATES, add_route, ask, command_from, fields_of, shown, signed
from cell.server.fields import ABSENT, Field
from cell_engine.answers import Row
from cell_engine.commands.base import Command
from cell_engine.commands.control import Upgrade, UpgradeView
from cell_engine.commands.creating import Create
from cell_engine.commands.effects import Settle
from cell_engine.commands.events import Run, Submit, SubmitBatch
from cell_engine.commands.programs import Deploy, Deployed, FleetRehearsal, TryDeploy
from cell_engine.commands.queries import Inspect
from cell_engine.commands.verifying import DryRun, TryUpgrade, Verify
from cell_engine.commands.workflows import AwaitEnding, Execute, Start
from cell_model.errors import Invalid, NotFound

LONGEST_WAIT_SECONDS = 60
WAIT = {"wait": Field(float, None, "Stay until it is done, for at most these seconds.", 0, LONGEST_WAIT_SECONDS)}
CELL = "/cells/{cell}"


def register(api: Api) -> None:
    def post(path: str, kind: type[Command[Any]], handler: Any, body: dict[str, Field], answer: Any = None) -> None:
        assert kind.role
        api.route("POST", path, role=kind.role, query=STATES, body=body, answer=answer or kind.answer_type)(handler)

    sending = {name: field for name, field in fields_of(Submit).items() if name != "event"} | WAIT
    initial = {"initial": Field(object, ABSENT, "By default, the program's own.")}
    post(CELL + "/events", Submit, submit, fields_of(Submit) | WAIT)  # It comes first, as routes are tried in order.
    post(CELL + "/batches", SubmitBatch, submit_many, {"events": Field(list), **sending})
    post(CELL + "/run", Run, run, WAIT)
    post("/cells", Create, create, fields_of(Create) | initial)
    post(
        CELL + "/upgrade", Upgrade, upgrade, fields_of(Upgrade) | {"dry_run": Field(bool, False)}, UpgradeView | DryRun
    )
    post("/programs", Deploy, deploy, fields_of(Deploy) | {"dry_run": Field(bool, False)}, Deployed | FleetRehearsal)
    starting = {name: field for name, field in fields_of(Start).items() if name != "program"}
    post("/programs/{program}/start", Start, start, starting | WAIT)
    api.route("GET", CELL + "/result", role="submitter", query=STATES | WAIT, answer=AwaitEnding.answer_type)(result)
    post("/settle", Settle, settle, fields_of(Settle))
    add_route(api, Verify, "POST /verify")
    api.route("GET", "/me", role="reader", query={}, answer=Me)(me)
    api.route("GET", "/metrics", role="reader", query={}, gives="text/plain", answer=str)(metrics)


async def create(call: Call) -> Signed | dict[str, Any]:
    """Make a cell. With a name or a nonce, the same request gives the same cell again."""
    initial = [call.body["initial"]] if "initial" in call.body else []
    return await ask(call, command_from(call, Create, call.body | {"initial": initial}))


async def submit(call: Call) -> Signed:
    """Give a cell an event, and run it."""
    return await _advance(call, command_from(call, Submit, call.body), _wait_of(call))


async def run(call: Call) -> Signed:
    """Advance a cell until it has to wait."""
    return await _advance(call, Run(), call.body["wait"])


async def _advance(call: Call, command: Command[Any], wait: float | None) -> Signed:
    flow = call.within.session.advance(command, call.path["cell"], wait)
    return signed(call, await call.within.drive(flow, call.has_large_body, wait))


async def submit_many(call: Call) -> Signed:
    """Give a cell many events. The nth has the nonce NONCE:n, so a repeat adds only what is missing."""
    body, wait = call.body, _wait_of(call)
    call.caller.require_origin(body["origin"])
    stream = batches.Stream(body["events"], body["nonce"], body["origin"], body["context"], body["queue_only"], wait)
    flow = batches.submit_many(call.within.session, call.path["cell"], stream)
    return signed(call, await call.within.drive(flow, call.has_large_body, wait))


def _wait_of(call: Call) -> float | None:
    wait: float | None = call.body["wait"]
    if call.body["queue_only"] and wait is not None:
        raise Invalid("`queue_only` does not run the event, so it cannot go with `wait`")
    return 0 if call.body["queue_only"] else wait


async def upgrade(call: Call) -> Signed | dict[str, Any]:
    """Give a cell new code. `dry_run` changes nothing, and replays past events on it."""
    return await ask(call, command_from(call, TryUpgrade if call.body["dry_run"] else Upgrade, call.body))


async def deploy(call: Call) -> Signed | dict[str, Any]:
    """Deploy code as a program's next version. `dry_run` changes nothing, and replays its cells' past events on it."""
    return await ask(call, command_from(call, TryDeploy if call.body["dry_run"] else Deploy, call.body))


async def start(call: Call) -> Signed:
    """Start a workflow. It answers once that is durable, or with `wait` once the workflow has ended."""
    session, wait = call.within.session, call.body["wait"]
    given = call.path["program"], call.body["key"], call.body["value"]
    flow = workflows.follow(session, Execute(*given), wait) if wait else workflows.start(session, *given)
    return signed(call, session.accept(await call.within.drive(flow, call.has_large_body, wait)))


async def result(call: Call) -> dict[str, Any]:
    """A workflow's view, once it has ended or `wait` is over. If its `ending` is `done`, its state is its result."""
    wait = call.query["wait"] or 0
    flow = workflows.follow(call.within.session, AwaitEnding(), wait, call.path["cell"])
    return shown(call, await call.within.drive(flow, False, wait))


def settle(call: Call) -> dict[str, Any]:
    """Settle many attempts. A row is one of /operations, with `value`, `reason` or `retry: true` added."""
    rows = call.body["rows"]
    answer = call.node.settle(rows)
    refused = {refusal.row for refusal in answer.refused}
    return answer.raw | receipts(call, (row["cell"] for number, row in enumerate(rows, 1) if number not in refused))


def receipts(call: Call, cells: Iterable[str]) -> dict[str, Any]:
    """The field `receipts`, for a write to many cells."""
    by_cell = {}
    for reference in dict.fromkeys(cells):
        with suppress(NotFound):  # It has been purged since.
            view = call.within.ask(Inspect(), reference)
            by_cell[view.cell] = call.within.host.signer.receipt(call.tenant, view.cell, view.head)
    return {"receipts": list(by_cell.values())}


class Me(Row):
    """Who a credential is."""

    tenant: str
    tenant_id: str
    role: str
    credential: str
    public_key: str


async def me(call: Call) -> Me:
    """Who the credential is, and the public key of the store's receipts."""
    return Me(
        tenant=call.tenant,
        tenant_id=call.tenant,
        role=call.role,
        credential=call.caller.credential,
        public_key=call.within.host.signer.public_key,
    )


def metrics(call: Call) -> Response:
    """The tenant's status, and its requests and streams on this server, for Prometheus."""
    text = as_text([call.node.status()]) + generate_latest(call.within.metrics)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
