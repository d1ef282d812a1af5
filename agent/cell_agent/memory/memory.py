"""`Memory`: what one tenant's agents remember."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import cell
from cell import Node, Part, Row
from cell.server import Field, read_body
from cell_agent.briefs.tokens import estimate_tokens
from cell_agent.memory import cards, entities, erasure, hot, importing, memstate, texts, tiers
from cell_agent.memory.compaction import Summariser
from cell_agent.memory.compactor import Compactor
from cell_agent.memory.embeddings import Embedder, load_embedder
from cell_agent.memory.entities import ENTITIES, LONGEST_CONTENT, LONGEST_LABEL, NOTE, check_text, is_expired
from cell_agent.memory.ledger import Ledger, Moment, batches
from cell_agent.memory.notes import Notes
from cell_agent.memory.origins import source_rows
from cell_agent.memory.owners import Owner, Stored, check_name, inherit
from cell_agent.memory.search import Search
from cell_agent.memory.selection import ABSTRACT, FILTERS, SEARCH_FILTERS, Selection
from cell_agent.memory.tables import Table, Turns, asker_of
from cell_agent.memory.tiers import Caps, Counter

QUERY = {"query": Field(str, about="Plain text. It has no syntax."), "limit": Field(int, 10, least=1, most=1000)}
WARM_CANDIDATES = 50
HOT_ORIGIN = NOTE._replace(fields={name: NOTE.fields[name] for name in (*Owner._fields, "namespace", "sources")})


class Memory:
    """Safe to share between threads, and worth keeping: it holds the part of the index that is not on disk."""

    def __new__(cls, node: Any, **options: Any) -> Self:
        """On a node of `cell.open_async` it gives the same methods, each to be awaited."""
        if isinstance(node, str | os.PathLike):
            raise cell.Invalid("`Memory` takes a node, from `cell.open` or `cell.open_async`")
        if isinstance(node, Node) or not isinstance(node, cell.AsyncNode):  # The first test spares importing asyncio.
            return super().__new__(cls)
        from cell_agent.memory.aio import AsyncMemory

        return AsyncMemory(node, partial(cls, **options))  # type: ignore[return-value]

    def __init__(
        self,
        node: Node,
        *,
        embedder: Embedder | str | None = None,
        summarise: Summariser | None = None,
        count_tokens: Counter = estimate_tokens,
        caps: Caps = Caps(),  # noqa: B008
    ) -> None:
        """`embedder` is one, or a model's name; by default `$CELL_EMBEDDER`, and without that, none."""
        self._ledger = ledger = Ledger(node, erasure.finish)
        self._embedder = embedder or os.environ.get("CELL_EMBEDDER") or None
        self._summarise, self._count, self.caps = summarise, count_tokens, caps
        self.agents = Table(ledger, entities.AGENT)
        self.deployments = Table(ledger, entities.DEPLOYMENT)
        self.trajectories = Table(ledger, entities.TRAJECTORY)
        self.scopes = Table(ledger, entities.SCOPE)
        self.turns = Turns(ledger, count_tokens, self._compact_if_due)
        self.artifacts = Table(ledger, entities.ARTIFACT)
        self.notes = Notes(ledger)
        self._compactor = Compactor(ledger, self.turns, count_tokens, caps)
        erasure.finish(ledger)

    def add_notes(self, notes: Iterable[Mapping[str, Any]]) -> list[str]:
        """Add many, some hundreds to a commit, and give their ids."""
        return self.notes.add_many(notes)

    def forget(
        self,
        *ids: str | Iterable[str],
        user_id: str | None = None,
        agent_id: str | None = None,
        all_owners: bool = False,
    ) -> Row:
        """Erase rows, and what was derived from them, from the store's files, the index and every snapshot.

        With ids, the owner says who asks. With a `user_id` alone, all that this person has is erased. None or an empty
        list in place of the ids is refused, so that a look-up which found nothing cannot erase a person.
        """
        asker = asker_of({"user_id": user_id, "agent_id": agent_id, "all_owners": all_owners})
        groups = (given if isinstance(given, Iterable) and not isinstance(given, str) else [given] for given in ids)
        checked = [check_text("id", id, LONGEST_LABEL) for group in groups for id in group]
        if not checked and (ids or user_id is None or agent_id is not None):
            raise cell.Invalid("give the ids of what to forget, or a `user_id` alone to erase that person")
        return erasure.forget(self._ledger, checked, asker, None if checked else user_id)

    # Search

    @cached_property
    def _search(self) -> Search:
        embedder = load_embedder(self._embedder) if isinstance(self._embedder, str) else self._embedder
        return Search(self._ledger, self.turns, embedder)

    def search(self, query: str, limit: int = 10, **only: Any) -> list[Row]:
        """The best notes, artifacts and open scopes' turns. `only` takes who asks, and filters."""
        asked = read_body(QUERY, {"query": query, "limit": limit})
        return self._find(query, asked["limit"], Selection.read(SEARCH_FILTERS, only))

    def _find(self, query: str, limit: int, selection: Selection) -> list[Row]:
        found = self._search.find(check_text("query", query, LONGEST_CONTENT), limit, selection)
        tenant, unweighed = self._ledger.node.tenant_id, {"importance": 0.5, "abstraction_level": 0}
        return [
            Row({"kind": kind, "score": score, **unweighed, **ENTITIES[kind].show(Part(row).value, tenant)})
            for score, kind, row in found
        ]

    # Tiers

    def bootstrap(self) -> str:
        """Identity, policies and project brief: what every prompt has."""
        sections = self._ledger.reading(lambda now: now.state["bootstrap"].value or {})
        return tiers.join(sections[name] for name in tiers.SECTIONS if name in sections)

    def set_bootstrap(self, section: str, text: str, *, nonce: str | None = None) -> Row:
        """Replace a section. It is refused if the tier would pass its cap, since a policy must not be cut short."""
        if section not in tiers.SECTIONS:
            raise cell.Invalid(f"the bootstrap tier's sections are {', '.join(tiers.SECTIONS)}")
        entry = tiers.entry(check_text("text", text, LONGEST_CONTENT), self._count)
        event = {"op": "bootstrap", "section": section, "entry": entry, "cap": self.caps.bootstrap}
        receipt = self._ledger.change(lambda now: event, nonce, event).receipt
        return Row(section=section, tokens=entry["tokens"], receipt=receipt)

    def hot(self, **only: Any) -> str:
        """The latest summaries that fit the cap, oldest first. `only` takes who asks, and filters."""
        selection = Selection.read(FILTERS, only)
        return tiers.join(self._ledger.reading(lambda now: hot.select(now.state, selection, self.caps.hot)))

    def set_hot(self, text: str, *, nonce: str | None = None, **origin: Any) -> Row:
        """Replace an owner's hot summary with as much of the text as fits."""
        return self._write_hot(text, origin, nonce, keep=False)

    def add_hot(self, text: str, *, nonce: str | None = None, **origin: Any) -> Row:
        """Add to the end of an owner's hot summary. The oldest parts make room.

        `origin` takes `user_id`, `agent_id`, `namespace` and `sources`. The text goes when a source note does.
        """
        return self._write_hot(text, origin, nonce, keep=True)

    def _write_hot(self, text: str, origin: Stored, nonce: str | None, keep: bool) -> Row:
        entry = tiers.clipped_entry(check_text("text", text, LONGEST_CONTENT), self.caps.hot, self._count)
        fields = HOT_ORIGIN.new(origin)

        def plan(now: Moment) -> Stored:
            placed = inherit(fields, source_rows(now.state, fields["sources"]))
            return {"op": "hot", "hot": hot.addition(now.state, entry, placed, keep=keep, cap=self.caps.hot)}

        return Row(tokens=entry["tokens"], receipt=self._ledger.change(plan, nonce, [entry, fields, keep]).receipt)

    def warm(self, query: str, tokens: int | None = None, **only: Any) -> list[Row]:
        """The notes for a query whose contents fit in `tokens`. Where not all do, higher levels win."""
        cap = read_body({"tokens": Field(int, self.caps.warm, least=0)}, {"tokens": tokens})["tokens"]
        selection = Selection.read(FILTERS, only).narrowed("kind note")
        found = self._find(query, WARM_CANDIDATES, selection)
        if len(found) == WARM_CANDIDATES:  # Observations may have crowded out the higher levels.
            known = {note.id for note in found}
            found += [
                note
                for note in self._find(query, WARM_CANDIDATES, selection.narrowed(ABSTRACT))
                if note.id not in known
            ]
        return tiers.fit(found, cap, self._count)

    # Ending conversations

    def close_scope(self, id: str, *, nonce: str | None = None) -> Row:
        """Erase its turns for good. Nothing of them is kept, unless the scope has `auto_compact`."""
        return self._close(self.scopes, id, [self.scopes.get(id, all_owners=True).id], nonce)

    def close_trajectory(self, id: str, *, nonce: str | None = None) -> Row:
        """Close it and its scopes. Its artifacts stay."""
        self.trajectories.get(id, all_owners=True)
        return self._close(self.trajectories, id, self._ledger.reading(lambda now: [*now.state["children"][id]]), nonce)

    def _close(self, table: Table, id: str, scopes: Iterable[str], nonce: str | None) -> Row:
        for scope in scopes:
            if self._compactor.scope(scope).get("auto_compact"):
                self.compact(scope_id=scope)
        event = {"op": "close", "table": table.entity.table, "id": id}
        receipt = self._ledger.change(lambda now: event, nonce, event).receipt
        texts.erase_closed(self._ledger)
        return Row(table.get(id, all_owners=True), receipt=receipt)

    def compact(
        self, summarise: Summariser | None = None, *, scope_id: str | None = None, principles: bool = False
    ) -> Row:
        """Add the turns that are not compacted yet, of one scope or of all, to the hot summary and the notes.

        The turns stay until their scope closes. With `principles`, summaries are then distilled into level-2 notes.
        """
        if scope_id is not None:
            self.scopes.get(scope_id, all_owners=True)
        return self._compactor.compact(summarise or self._summarise, scope_id, principles)

    def _compact_if_due(self, scope_id: str) -> None:
        self._compactor.compact_if_due(scope_id, self._summarise)

    # Upkeep

    def gc(self) -> Row:
        """Delete what has outlived its time, finish any erasure that was cut short, and bring the index up to date."""
        erasure.finish(self._ledger)
        done = Row(notes=0, artifacts=0, receipt=None)
        for table in ("notes", "artifacts"):
            for batch in batches(self._ledger.reading(partial(_expired, table))):
                count, done["receipt"] = self._ledger.write("expire", table=table, rows=batch)
                done[table] += count
        self._search.refresh()
        return done

    def export_cards(self, folder: str | os.PathLike[str], *, user_id: str | None = None) -> Row:
        """Write every owner's notes, or one person's, to Markdown files in the folder."""
        notes = (note for note in self.notes if check_name("user_id", user_id) in (None, note.user_id))
        return Row(exported=cards.write_folder(notes, folder), folder=os.fspath(folder))

    def import_cards(
        self, path: str | os.PathLike[str], *, user_id: str | None = None, agent_id: str | None = None
    ) -> Row:
        """Read a card, or all in a folder and below. Bad ones are listed as `refused`, and the rest are imported."""
        owner = Owner.named(user_id, agent_id)

        def take_tier(tier: cards.Tier) -> Row | None:
            if tier.name != "hot":
                if any(owner):
                    raise cell.Denied("the bootstrap tier is in every owner's prompt; import this file with no owner")
                return self.set_bootstrap(tier.name, tier.text)
            text = tiers.clipped_entry(tier.text, self.caps.hot, self._count)["text"]
            return None if text in self.hot(**owner._asdict()) else self.add_hot(tier.text, **owner._asdict())

        done = self._ledger.reading(lambda now: importing.import_tree(path, owner, now.state, self.notes, take_tier))
        self._search.refresh()
        return done

    # Memory states

    def count_notes(self, *, agent_id: str | None = None) -> int:
        """How many notes an agent's memory state has."""
        return self._ledger.reading(lambda now: memstate.count_notes(now, agent_id))

    def snapshot(self, *, agent_id: str | None = None) -> Row:
        """A small JSON reference to the notes, artifacts, hot summaries and open turns that have this `agent_id`."""
        return memstate.snapshot(self._ledger, check_name("agent_id", agent_id))

    def restore(self, snapshot: Mapping[str, Any] | None, *, agent_id: str | None = None) -> Row:
        """Put back a snapshot, or with None an empty state, in one commit. Restoring its `previous` undoes it."""
        return memstate.restore(self._ledger, snapshot, check_name("agent_id", agent_id))


def _expired(table: str, now: Moment) -> list[list[Any]]:
    rows = (now.state[table][id].value for id in now.state[table])
    return [[row["id"], row["changed_at"]] for row in rows if is_expired(row)]
