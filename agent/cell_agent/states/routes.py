"""Saved states over HTTP. A key can choose among the packs that the owner has deployed, and never brings its own."""

from typing import Any

import cell
from cell.server import Api, Call, Field, Signed
from cell_agent.serving.routes import register as register_sessions
from cell_agent.states import answers
from cell_agent.states.states import WAIT_SECONDS, States

AGENT = {"agent_id": Field(str, None, "Whose states. By default, those of the tenant's unnamed agent.")}
WAIT = AGENT | {
    "wait": Field(int, WAIT_SECONDS, "Seconds that running work has to finish.", least=0, most=WAIT_SECONDS)
}


def _states(call: Call) -> States:
    return States(call.node, (call.query if call.http.method == "GET" else call.body).pop("agent_id"))


def _signed(answer: dict[str, Any]) -> Signed:
    return Signed(answer, answer["cell"], answer["head"])


def register(api: Api) -> None:
    register_sessions(api)

    @api.route("GET", "/states", role="reader", query=AGENT, answer=answers.StatesOverview)
    def overview(call: Call) -> dict[str, Any]:
        """List the saved states, the deployed pack and the starters."""
        return _states(call).overview()

    parts = {"name": Field(str), "code": Field(bool, True), "memory": Field(bool, True), **AGENT}

    @api.route("POST", "/states", role="operator", body=parts, answer=answers.StateSaved)
    def save(call: Call) -> Signed:
        """Save the code, the memory or both under a name."""
        return _signed(_states(call).save(**call.body))

    @api.route("POST", "/states/deploy", role="admin", body={"name": Field(str), **WAIT}, answer=answers.StateDeployed)
    def deploy(call: Call) -> Signed:
        """Deploy a starter, or a saved state's code. Memory stays."""
        return _signed(_states(call).deploy(call.body["name"], call.body["wait"]))

    @api.route(
        "POST",
        "/states/restore",
        role="admin",
        body={"name": Field(str, None), "empty": Field(bool, False), **WAIT},
        answer=answers.StateRestored,
    )
    def restore(call: Call) -> Signed:
        """Restore a saved state's memory, or empty the memory. Code stays."""
        if call.body["empty"] == (call.body["name"] is not None):
            raise cell.Invalid("give either `name` or `empty`")
        return _signed(_states(call).restore(call.body["name"], call.body["wait"]))

    @api.route(
        "POST", "/states/forget", role="admin", body={"name": Field(str), **AGENT}, answer=answers.StateForgotten
    )
    def forget(call: Call) -> Signed:
        """Remove a saved state."""
        return _signed(_states(call).forget(call.body["name"]))
