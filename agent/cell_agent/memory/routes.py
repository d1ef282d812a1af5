"""Memory over HTTP. `cell serve` finds `register` by its entry point."""

from typing import Any

from cell import Row
from cell.server import ABSENT, Api, Call, Field, Signed
from cell_agent.memory import answers
from cell_agent.memory.cellstate import routes as cellstate
from cell_agent.memory.entities import ENTITIES, Entity
from cell_agent.memory.memory import QUERY
from cell_agent.memory.selection import FILTERS, SEARCH_FILTERS
from cell_agent.memory.serving import memory_for, memory_of
from cell_agent.memory.tables import ACCESS, Table, access, listing

NONCE = {"nonce": Field(str, None, "Makes it safe to repeat. The header Idempotency-Key says the same.")}
TENANT = {"tenant_id": Field(str, None, "If given, it must be the credential's.")}
WRITE = NONCE | TENANT
WARM = {"query": Field(str, ""), "tokens": Field(int, None, least=0)}
COMPACT = {"scope_id": Field(str, None), "principles": Field(bool, False, "Also make level-2 notes from summaries.")}
# With any other kind of field, null would count as no ids, and a look-up that found nothing would erase a person.
FORGET = {"ids": Field(object, ABSENT, "A list of ids. Leave it out to erase the person who is named by `user_id`.")}


def _signed(answer: Row) -> Signed | Row:
    """A request that found nothing to do has no receipt."""
    receipt = answer["receipt"]
    return Signed(answer, receipt["cell"], receipt) if receipt else answer


def _add_entity(api: Api, entity: Entity) -> None:
    every, one, kind = f"/{entity.table}", f"/{entity.table}/{{id}}", entity.kind

    def table(call: Call) -> Table:
        found: Table = getattr(memory_of(call, None if call.http.method == "GET" else entity.table), entity.table)
        return found

    @api.route(
        "POST",
        every,
        role="submitter",
        body={**entity.fields, **WRITE},
        summary=f"Add one {kind}.",
        answer=answers.written(kind),
    )
    def add(call: Call) -> Signed | Row:
        return _signed(table(call).add(**call.body))

    @api.route(
        "GET",
        every,
        role="reader",
        query=listing(entity) | TENANT,
        summary=f"List {entity.table}.",
        answer=answers.page_of(kind),
    )
    def page(call: Call) -> Row:
        return table(call).list(**call.query)

    @api.route(
        "GET",
        one,
        role="reader",
        query=access(entity) | TENANT,
        summary=f"Read one {kind}.",
        answer=answers.row_of(kind),
    )
    def get(call: Call) -> Row:
        return table(call).get(call.path["id"], **call.query)

    @api.route(
        "PATCH",
        one,
        role="submitter",
        body=entity.changeable | access(entity) | WRITE,
        summary=f"Change one {kind}.",
        answer=answers.written(kind),
    )
    def update(call: Call) -> Signed | Row:
        return _signed(table(call).update(call.path["id"], **call.body))

    @api.route(
        "DELETE",
        one,
        role="submitter",
        query=access(entity) | TENANT,
        summary=f"Delete one {kind}, and what belongs to it.",
        answer=answers.MemoryDeletion,
    )
    def delete(call: Call) -> Signed | Row:
        return _signed(
            table(call).delete(call.path["id"], nonce=call.http.headers.get("idempotency-key"), **call.query)
        )


def register(api: Api) -> None:
    api.on_stop.append(memory_for.cache_clear)
    cellstate.register(api)
    for entity in ENTITIES.values():
        _add_entity(api, entity)

    @api.route("POST", "/scopes/{id}/close", role="submitter", body=WRITE, answer=answers.written("scope"))
    def close_scope(call: Call) -> Signed | Row:
        """Close a scope, and erase its turns."""
        return _signed(memory_of(call, "scopes").close_scope(call.path["id"], **call.body))

    @api.route("POST", "/trajectories/{id}/close", role="submitter", body=WRITE, answer=answers.written("trajectory"))
    def close_trajectory(call: Call) -> Signed | Row:
        """Close a trajectory and its scopes."""
        return _signed(memory_of(call, "trajectories").close_trajectory(call.path["id"], **call.body))

    @api.route("POST", "/search", role="reader", body=QUERY | SEARCH_FILTERS | TENANT, answer=answers.MemorySearch)
    def search(call: Call) -> dict[str, Any]:
        """Search notes, artifacts and the turns of open scopes."""
        results = memory_of(call).search(**call.body)
        return {"results": results, "total": len(results)}

    @api.route("GET", "/memory", role="reader", query=WARM | FILTERS | TENANT, answer=answers.MemoryTiers)
    def read_tiers(call: Call) -> dict[str, Any]:
        """The bootstrap and hot tiers, and the warm notes for a query."""
        memory, only = memory_of(call), {name: call.query[name] for name in FILTERS}
        return {"bootstrap": memory.bootstrap(), "hot": memory.hot(**only), "warm": memory.warm(**call.query)}

    @api.route(
        "POST",
        "/memory/forget",
        role="operator",
        body=FORGET | ACCESS | TENANT,
        answer=answers.MemoryErasure,
    )
    def forget(call: Call) -> Signed | Row:
        """Erase rows by their ids, or with a `user_id` alone a person, from the store's files."""
        ids = [call.body.pop("ids")] if "ids" in call.body else []
        return _signed(memory_of(call, "notes").forget(*ids, **call.body))

    @api.route(
        "POST",
        "/memory/bootstrap",
        role="admin",
        body={"section": Field(str), "text": Field(str), **WRITE},
        answer=answers.MemoryBootstrap,
    )
    def set_bootstrap(call: Call) -> Signed | Row:
        """Replace identity, policies or project_brief."""
        return _signed(memory_of(call, "bootstrap").set_bootstrap(**call.body))

    @api.route("POST", "/memory/compact", role="submitter", body=COMPACT | TENANT, answer=answers.MemoryCompaction)
    def compact(call: Call) -> Signed | Row:
        """Add turns to the hot summary and the notes."""
        return _signed(memory_of(call, "notes").compact(**call.body))

    @api.route("POST", "/memory/gc", role="operator", body=TENANT, answer=answers.MemoryCollection)
    def gc(call: Call) -> Signed | Row:
        """Delete the notes and artifacts that have outlived their time."""
        return _signed(memory_of(call).gc())
