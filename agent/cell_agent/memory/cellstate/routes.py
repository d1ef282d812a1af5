"""The client's routes. Many have the path of one of cell's own, so they are told apart by the header of the key."""

import time
from collections.abc import Iterable

from cell.server import Api, Call, Field, Signed
from cell_agent.memory.cellstate import finding
from cell_agent.memory.cellstate.session import Session
from cell_agent.memory.cellstate.shapes import (
    CHANGES,
    NEW,
    OBJECT,
    OPTIONAL_TEXT,
    TEXT,
    TEXTS,
    Json,
    NotSupported,
    show,
)
from cell_agent.memory.entities import ENTITIES, format_time
from cell_agent.memory.selection import KINDS

ADDRESSES = ("", "/users/{user_id}", "/agents/{agent_id}", "/users/{user_id}/agents/{agent_id}")
PAGING = {"limit": Field(int, 100, least=0), "offset": Field(int, 0, least=0)}
LISTED_BY = {
    "agent": ("status", "agent_type"),
    "trajectory": ("status", "agent_id"),
    "artifact": ("trajectory_id", "scope_id", "artifact_type"),
    "note": ("note_type",),
}
SEARCH = {"query": TEXT, "limit": Field(int, 10), "min_score": Field(float, 0), "trajectory_id": OPTIONAL_TEXT}
ASSEMBLE = {
    "trajectory_id": TEXT,
    "scope_id": TEXT,
    "user_input": OPTIONAL_TEXT,
    "max_tokens": Field(int, None, least=1),
}
OUTCOME = {
    "status": TEXT,
    "summary": Field(str, ""),
    "produced_artifacts": Field(list[str], []),
    "produced_notes": Field(list[str], []),
    "error": OPTIONAL_TEXT,
}


def _not_supported() -> NotSupported:
    return NotSupported(
        "this call is not supported by cell, which serves the cellstate client's agents, trajectories, scopes, turns, "
        "artifacts, notes, search and context. For cell's own routes, send the key as `Authorization: Bearer KEY`"
    )


def _now() -> str:
    return format_time(int(time.time() * 1000))


def _having(rows: Iterable[Json], **wanted: str | None) -> list[Json]:
    given = {name: value.casefold() for name, value in wanted.items() if value is not None}
    return [row for row in rows if all(str(row[name]).casefold() == value for name, value in given.items())]


def _add_kind(api: Api, kind: str) -> None:
    table = ENTITIES[kind].table

    @api.route("POST", f"/{table}", role="submitter", body=NEW[kind] | {"metadata": OBJECT})
    def add(call: Call) -> Signed:
        return Session(call, kind).add(kind, call.body)

    @api.route("GET", f"/{table}/{{id}}", role="reader")
    def get(call: Call) -> Json:
        session = Session(call)
        return session.show(kind, session.get(kind, call.path["id"]))

    if kind in CHANGES:

        @api.route("PATCH", f"/{table}/{{id}}", role="submitter", body=CHANGES[kind] | {"metadata": OBJECT})
        def update(call: Call) -> Signed:
            has_ended = kind == "trajectory" and call.body["status"] in ("Completed", "Failed")
            changes = call.body | ({"completed_at": _now()} if has_ended else {})
            return Session(call, kind).update(kind, call.path["id"], changes)

    if kind in LISTED_BY:

        @api.route("GET", f"/{table}", role="reader", query=PAGING | dict.fromkeys(LISTED_BY[kind], OPTIONAL_TEXT))
        def page(call: Call) -> Json:
            limit, offset = call.query.pop("limit"), call.query.pop("offset")
            session, parent = Session(call), {}
            if kind == "artifact":
                trajectory, scope = call.query["trajectory_id"], call.query["scope_id"]
                parent["trajectory_id"] = trajectory or (scope and session.get("scope", scope)["trajectory_id"])
            rows = _having((show(kind, row) for row in session.rows(kind, **parent)), **call.query)
            return {table: rows[offset : offset + limit], "total": len(rows)}

        @api.route("DELETE", f"/{table}/{{id}}", role="submitter")
        def delete(call: Call) -> Signed:
            return Session(call, kind).delete(kind, call.path["id"])


def _results(call: Call, kinds: list[str]) -> Json:
    results = finding.search(Session(call), kinds, **call.body)
    return {"results": results, "total": len(results)}


def register(own: Api) -> None:
    api = own.dialect(key_header="x-api-key", addresses=ADDRESSES, no_route=_not_supported)
    for kind in NEW:
        _add_kind(api, kind)

    @api.route("POST", "/agents/{id}/heartbeat", role="submitter")
    def heartbeat(call: Call) -> Signed:
        return Session(call, "agent").update("agent", call.path["id"], {"last_heartbeat": _now()})

    @api.route("POST", "/trajectories/{id}/outcome", role="submitter", body=OUTCOME)
    def report_outcome(call: Call) -> Signed:
        status = "Failed" if call.body["status"].casefold() in ("failure", "failed") else "Completed"
        changes = {"outcome": call.body, "status": status, "completed_at": _now()}
        return Session(call, "trajectory").update("trajectory", call.path["id"], changes)

    @api.route("GET", "/trajectories/{id}/scopes", role="reader")
    def list_scopes(call: Call) -> list[Json]:
        return [show("scope", row) for row in Session(call).rows("scope", trajectory_id=call.path["id"])]

    @api.route("GET", "/trajectories/{id}/children", role="reader")
    def list_children(call: Call) -> Json:
        session = Session(call)
        parent = session.get("trajectory", call.path["id"])
        rows = _having((show("trajectory", row) for row in session.rows("trajectory")), parent_trajectory_id=parent.id)
        return {"trajectories": rows, "total": len(rows)}

    checkpoint = {"context_state": TEXT, "recoverable": Field(bool, True)}

    @api.route("POST", "/scopes/{id}/checkpoint", role="submitter", body=checkpoint)
    def save_checkpoint(call: Call) -> Signed:
        saved = Session(call, "scope").update("scope", call.path["id"], {"checkpoint": call.body})
        return saved._replace(answer={**saved.answer, **call.body})

    @api.route("POST", "/scopes/{id}/close", role="submitter")
    def close_scope(call: Call) -> Signed:
        return Session(call, "scope").close_scope(call.path["id"])

    @api.route("GET", "/scopes/{id}/turns", role="reader", query={"limit": Field(int, None, least=0)})
    def list_turns(call: Call) -> Json | list[Json]:
        """`list_turns` expects a list. `assemble_context`, which alone gives a limit, expects an object."""
        turns, limit = Session(call).turns(call.path["id"]), call.query["limit"]
        return turns if limit is None else {"turns": turns[max(len(turns) - limit, 0) :], "total": len(turns)}

    @api.route("GET", "/scopes/{id}/artifacts", role="reader")
    def list_artifacts(call: Call) -> list[Json]:
        session = Session(call)
        scope = session.get("scope", call.path["id"])
        rows = session.rows("artifact", trajectory_id=scope["trajectory_id"])
        return _having((show("artifact", row) for row in rows), scope_id=scope.id)

    @api.route("POST", "/notes/search", role="reader", body=SEARCH)
    def search_notes(call: Call) -> Json:
        return _results(call, ["note"])

    @api.route("POST", "/artifacts/search", role="reader", body=SEARCH)
    def search_artifacts(call: Call) -> Json:
        return _results(call, ["artifact"])

    @api.route("POST", "/search", role="reader", body=SEARCH | {"entity_types": TEXTS})
    def search(call: Call) -> Json:
        return _results(call, [kind.lower() for kind in call.body.pop("entity_types") or KINDS])

    @api.route("POST", "/context/assemble", role="reader", body=ASSEMBLE)
    def assemble(call: Call) -> Json:
        return finding.assemble(Session(call), **call.body)
