"""Sessions over HTTP. A run spends the owner's key and uses the owner's machine, so each route is shut by default."""

from typing import TYPE_CHECKING, Any

import cell
from cell.server import Api, Call, Field, Signed
from cell_agent.serving.registry import SERVICES, stop_services

if TYPE_CHECKING:
    from cell_agent.serving.service import Service

SESSION = "/agent/sessions/{name}"
MESSAGE = {
    "task": Field(str),
    "nonce": Field(str, None, "The same nonce again is the same message."),
    "user_id": Field(str, None, "Whose session it is. By default it is the caller's: `key:ID`, or a JWT's subject."),
}
AFTER = {"after": Field(int, None, "Give only the log's entries after this commit.", least=0)}


def _service(call: Call) -> "Service":
    if (service := SERVICES.get(call.tenant)) is None:
        raise cell.NotFound("this server runs no agent for the tenant; its owner can give `cell serve --agent`")
    call.caller.require(service.role)
    return service


def _user_of(call: Call) -> str:
    """A message always has a user, since what a session with none learns reaches every other caller's prompt."""
    named: str | None = call.body["user_id"]
    return call.caller.credential.removeprefix("jwt:") if named is None else named


def register(api: Api) -> None:
    api.on_stop.append(stop_services)

    @api.route("GET", "/agent/sessions", role="submitter")
    def sessions(call: Call) -> dict[str, Any]:
        """List the agent's sessions."""
        service = _service(call)
        from cell_agent.runs import list_sessions

        return {"sessions": list_sessions(service.node, service.workspace)}

    @api.route("POST", f"{SESSION}/messages", role="submitter", body=MESSAGE)
    def send(call: Call) -> Signed:
        """Give a session its next task. The first one starts the session."""
        session = _service(call).open_session(call.path["name"], _user_of(call))
        view = session.send(call.body["task"], call.body["nonce"], origin=f"admin:for:{call.caller.credential}")
        answer = {"session": session.session, "cell": view.cell, "nonce": view.nonce, "duplicate": view.duplicate}
        return Signed(answer, view.cell, view.head)

    @api.route("GET", SESSION, role="submitter", query=AFTER)
    def follow(call: Call) -> dict[str, Any]:
        """Give a session's status, its answer once it has one, and its log."""
        session = _service(call).find_session(call.path["name"])
        from cell_agent.runs import read_log

        handle = session.node.cell(session.id)
        view = handle.inspect()
        result = view.state if view.status == "idle" else {}
        return {
            "session": session.session,
            "user_id": session.user_id,
            **{name: view[name] for name in ("cell", "status", "progress")},
            "operation": view.operation,
            "arguments": view.arguments if view.status == "awaiting-approval" else None,
            "answer": result.get("answer"),
            "ending": _ending(result),
            "log": [entry for entry in read_log(handle, call.query["after"]) if entry["index"] <= view.head.index],
            "next": view.head.index,
        }

    @api.route("POST", f"{SESSION}/interrupt", role="submitter", body={})
    def interrupt(call: Call) -> dict[str, Any]:
        """End the turn at its next step, if this server is driving it or it waits for approval."""
        service = _service(call)
        return {"interrupted": service.interrupt(service.find_session(call.path["name"]))}


def _ending(result: dict[str, Any]) -> str | None:
    if "conversation" not in result:
        return None
    return "given-up" if result.keys() & {"failed", "spent"} else str(result.get("status", "done"))
