"""What the owner allows a tenant, and the commands by which the holder keeps a tenant to that.

A command that could give a cell a grant is sent `confined`. Its commit is then conditional on the tenant's terms,
so it either precedes a withdrawal, whose sweep finds the cell, or follows it and is refused.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from cell.core import registry
from cell.core.listing import tenants
from cell.core.registry import Call
from cell.core.request import Reply
from cell.server.abridging import abridged
from cell.server.keys import list_keys
from cell_engine import checks, grants, keys
from cell_engine.acts import RUNTIME_ACTS
from cell_engine.commands import TRANSITIONS, Report, Transition
from cell_engine.port import Change, Stale, rows
from cell_engine.turn import Turn, load
from cell_model import Chunks, limits, pack, unpack
from cell_model.errors import Denied, NotFound

TERMS = b"T"

GRANTING = ("create", "fork", "grant", "upgrade", "import_bundle")  # or putting a grant to new use
LISTINGS = ("cells", "pending")
CONFINED = frozenset((*GRANTING, *LISTINGS))


class Terms(NamedTuple):
    acts: list[str]
    steps: int

    @classmethod
    def of(cls, row: bytes | None) -> "Terms":
        return cls(*unpack(row, Chunks())) if row else cls(sorted(RUNTIME_ACTS), limits.DEFAULT_STEPS)

    def shown(self, tenant: str) -> Reply:
        return {"tenant": tenant, **self._asdict()}


def confined(call: Call, inner: str, **arguments: Any) -> Reply:
    """Run a command for a tenant who is not the store's owner."""
    request = call.request._replace(command=inner, arguments=arguments)
    vet = partial(_vet, request.tenant)
    if (transition := TRANSITIONS.get(inner)) is None:
        reply = registry.find(inner)(call._replace(request=request, vet=vet), **arguments)
        return abridged(reply) if inner in LISTINGS else reply

    def decide(turn: Turn, **given: Any) -> Report | None:
        if inner == "upgrade":
            vet(turn)  # before a migration runs, on the cell's steps
        report = transition.decide(turn, **given)
        vet(turn)
        return report

    return call.core.act(request, call.core.find(request), transition._replace(decide=decide))


def _vet(tenant: str, turn: Turn) -> None:
    place = TERMS + keys.space(tenant)
    row = turn.expect[place] = turn.get(place)
    terms = Terms.of(row)
    if beyond := turn.cell.grants.keys() - terms.acts:
        raise Denied(
            f"the tenant {tenant!r} may not give a cell the act `{min(beyond)}`. "
            f"The store's owner allows that with `cell tenant allow {tenant} {min(beyond)}`"
        )
    if turn.cell.steps > terms.steps:
        raise Denied(
            f"the tenant {tenant!r} may give a cell at most {terms.steps:,} steps; set `steps` to that or less. "
            f"The store's owner raises it with `cell tenant allow {tenant} --steps N`"
        )


def _amend(call: Call, change: Callable[[Terms], Terms]) -> Reply:
    store, tenant = call.core.store, call.request.tenant
    place = TERMS + keys.space(tenant)
    while True:
        terms = change(Terms.of(row := store.get(place)))
        with suppress(Stale):
            store.commit(Change({place: row}, {place: pack(terms)}))
            return terms.shown(tenant)


def allow_acts(call: Call, acts: list[str], steps: int | None) -> Reply:
    added = set(map(checks.act, acts))
    most = None if steps is None else checks.count(steps, "the step limit", 1)
    return _amend(call, lambda terms: Terms(sorted(added.union(terms.acts)), most or terms.steps))


def withdraw_acts(call: Call, acts: list[str]) -> Reply:
    """Also revokes them in each of the tenant's cells. Every worker checks the grant when it takes an operation."""
    core, gone, revoked = call.core, set(map(checks.act, acts)), 0
    shown = _amend(call, lambda terms: terms._replace(acts=sorted(set(terms.acts) - gone)))

    def revoke(turn: Turn) -> Report:
        held = sorted(gone.intersection(turn.cell.grants)) if turn.cell.lifecycle != "retired" else []
        for act in held:
            grants.revoke(turn, act)
            turn.seal()
        return lambda _: {"revoked": bool(held)}

    request = call.request._replace(arguments={})
    for key, head in rows(core.store, keys.HEADS + keys.space(request.tenant)):
        address = key[len(keys.HEADS) :]
        if gone.intersection(load(address, core.store, head).grants):
            with suppress(NotFound):
                revoked += core.act(request, address, Transition(revoke, False, False))["revoked"]
    return shown | {"cells": revoked}


def list_tenants(call: Call) -> Reply:
    """Those that have a cell, a key or terms of their own."""
    stored = {place[len(TERMS) : -1].decode(): row for place, row in rows(call.core.store, TERMS)}
    names = stored.keys() | {key["tenant"] for key in list_keys(call)["keys"]} | {*tenants(call)["tenants"]}
    return {"tenants": [Terms.of(stored.get(name)).shown(name) for name in sorted(names)]}
