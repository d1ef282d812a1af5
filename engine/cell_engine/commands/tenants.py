"""Commands by which the store's owner sets each tenant's terms."""

from collections.abc import Callable
from contextlib import suppress

from cell_engine import checks, keys
from cell_engine.answers import SOMETIMES, Answer, Row
from cell_engine.commands.access import all_keys
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand, Transition
from cell_engine.commands.listing import ListTenants
from cell_engine.port import Change, Stale, Store, rows
from cell_engine.programs import deploying
from cell_engine.rules import grants
from cell_engine.rules.terms import Terms
from cell_engine.turn import Turn, load
from cell_model import pack
from cell_model.errors import NotFound


class TermsAnswer(Answer):
    """A tenant's terms. After a withdrawal, `cells` counts those that lost a grant."""

    tenant: str
    acts: list[str]
    steps: int
    cells: int = SOMETIMES


def _amend(store: Store, tenant: str, change: Callable[[Terms], Terms]) -> Terms:
    place = keys.TERMS + keys.space(tenant)
    while True:
        terms = change(Terms.of(row := store.get(place)))
        with suppress(Stale):
            store.commit(Change({place: row}, {place: pack(terms)}))
            return terms


class AllowActs(StoreCommand[TermsAnswer], name="allow_acts"):
    """Let the request's tenant grant these acts, and give a cell up to `steps`."""

    acts: list[str]
    steps: int | None = None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> TermsAnswer:
        added = set(map(checks.act, self.acts))
        steps = None if self.steps is None else checks.count(self.steps, "the step limit", 1)
        terms = _amend(holder.store, request.tenant, lambda old: Terms(sorted({*added, *old.acts}), steps or old.steps))
        return TermsAnswer(tenant=request.tenant, acts=terms.acts, steps=terms.steps)


class WithdrawActs(StoreCommand[TermsAnswer], name="withdraw_acts"):
    """Withdraw acts from the request's tenant, and revoke them in each of its programs and cells."""

    acts: list[str]

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> TermsAnswer:
        store, gone, changed = holder.store, set(map(checks.act, self.acts)), 0
        terms = _amend(store, request.tenant, lambda old: old._replace(acts=sorted(set(old.acts) - gone)))
        deploying.withdraw_acts(store, keys.space(request.tenant), gone, holder.clock())
        for key, head in rows(store, keys.HEADS + keys.space(request.tenant)):
            address = key[len(keys.HEADS) :]
            if gone.intersection(load(address, store, head).grants):
                with suppress(NotFound):  # It has been purged meanwhile.
                    changed += holder.apply(request, address, _RevokeAll(gone))
        return TermsAnswer(tenant=request.tenant, acts=terms.acts, steps=terms.steps, cells=changed)


class _RevokeAll(Transition[bool, bool]):
    """Revoke those of the acts that the cell has, and say whether it had any."""

    acts: set[str]

    def decide(self, turn: Turn) -> bool:
        held = sorted(self.acts.intersection(turn.cell.grants)) if turn.cell.lifecycle != "retired" else []
        for act in held:
            grants.revoke(turn, act)
            turn.seal()
        return bool(held)

    def report(self, turn: Turn, decision: bool) -> bool:
        return decision


class TermsRow(Row):
    """A tenant, with what it may grant."""

    tenant: str
    acts: list[str]
    steps: int


class TermsList(Answer):
    """The tenants that have a cell, a key or terms of their own."""

    tenants: list[TermsRow]


class ListTerms(StoreCommand[TermsList], name="list_terms"):
    """Every tenant's terms."""

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> TermsList:
        stored = {place[len(keys.TERMS) : -1].decode(): row for place, row in rows(holder.store, keys.TERMS)}
        with_cells = ListTenants().run(holder, request, None).tenants
        names = {*stored, *with_cells, *(key.tenant for key in all_keys(holder.store))}
        terms = {name: Terms.of(stored.get(name)) for name in sorted(names)}
        return TermsList(tenants=[TermsRow(tenant=name, acts=its.acts, steps=its.steps) for name, its in terms.items()])
