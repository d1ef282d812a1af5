"""`Memory`: what one tenant's agents remember."""

import logging
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import cell
from cell import Node, Part, Row
from cell.server import Field, read_body
from cell_agent.briefs.tokens import estimate_tokens
from cell_agent.memory import cards, entities, memstate, tiers
from cell_agent.memory.compaction import Summariser, condense
from cell_agent.memory.embeddings import Embedder, load_embedder
from cell_agent.memory.entities import ENTITIES, LONGEST_CONTENT, LONGEST_LABEL, NOTE, check_text, is_expired
from cell_agent.memory.ledger import Ledger, batches
from cell_agent.memory.ranking import ABSTRACT
from cell_agent.memory.search import Search
from cell_agent.memory.tables import Table, Turns
from cell_agent.memory.tiers import Caps, Counter

KINDS = ("note", "artifact", "turn")
SEARCH = {
    "query": Field(str, about="Plain text. It has no syntax."),
    "limit": Field(int, 10, least=1, most=1000),
    "kinds": Field(list[str], None, "Only these of note, artifact and turn."),
    "tags": Field(list[str], None, "Only what has one of these."),
    "namespace": Field(str, None, "Only the notes in it."),
    "scope_id": Field(str, None, "Only its turns."),
}
WARM_CANDIDATES = 50


class Memory:
    """Safe to share between threads, and worth keeping: it holds the part of the index that is not on disk."""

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
        self._ledger = ledger = Ledger(node)
        self._embedder = embedder or os.environ.get("CELL_EMBEDDER") or None
        self._summarise, self._count, self.caps = summarise, count_tokens, caps
        self.agents = Table(ledger, entities.AGENT)
        self.deployments = Table(ledger, entities.DEPLOYMENT)
        self.trajectories = Table(ledger, entities.TRAJECTORY)
        self.scopes = Table(ledger, entities.SCOPE)
        self.turns = Turns(ledger, count_tokens, self._compact_if_due)
        self.artifacts = Table(ledger, entities.ARTIFACT)
        self.notes = Table(ledger, NOTE)
        ledger.erase_closed()

    def add_notes(self, notes: Iterable[Mapping[str, Any]]) -> list[str]:
        """Add many, some hundreds to a commit, and give their ids."""
        return [id for batch in batches(map(NOTE.new, notes)) for id in self._ledger.write("import", notes=batch)[0]]

    # Search

    @cached_property
    def _search(self) -> Search:
        embedder = load_embedder(self._embedder) if isinstance(self._embedder, str) else self._embedder
        return Search(self._ledger, self.turns, embedder)

    def search(self, query: str, limit: int = 10, **only: Any) -> list[Row]:
        """The best notes, artifacts and open scopes' turns. `only` takes `kinds`, `tags`, `namespace`, `scope_id`."""
        asked = read_body(SEARCH, {"query": query, "limit": limit, **only})
        if not {*KINDS}.issuperset(asked["kinds"] or ()):
            raise cell.Invalid(f"`kinds` must be among {', '.join(KINDS)}")
        choices = {"kind": asked["kinds"], "tag": asked["tags"]}
        choices |= {name: [asked[name]] for name in ("namespace", "scope_id") if asked[name] is not None}
        filters = [
            [f"{name} {check_text(name, one, LONGEST_LABEL)}" for one in any_of]
            for name, any_of in choices.items()
            if any_of
        ]
        return self._find(check_text("query", query, LONGEST_CONTENT), asked["limit"], filters)

    def _find(self, query: str, limit: int, filters: list[list[str]]) -> list[Row]:
        found = self._search.find(query, limit, filters)
        tenant, unweighed = self._ledger.node.tenant_id, {"importance": 0.5, "abstraction_level": 0}
        return [
            Row({"kind": kind, "score": score, **unweighed, **ENTITIES[kind].show(Part(row).value, tenant)})
            for score, kind, row in found
        ]

    # Tiers

    def bootstrap(self) -> str:
        """Identity, policies and project brief: what every prompt has."""
        sections = self._ledger.read().state["bootstrap"]
        return tiers.join(sections[name].value for name in tiers.SECTIONS if name in sections)

    def set_bootstrap(self, section: str, text: str, *, nonce: str | None = None) -> Row:
        """Replace a section. It is refused if the tier would pass its cap, since a policy must not be cut short."""
        if section not in tiers.SECTIONS:
            raise cell.Invalid(f"the bootstrap tier's sections are {', '.join(tiers.SECTIONS)}")
        entry = tiers.entry(check_text("text", text, LONGEST_CONTENT), self._count)
        _, receipt = self._ledger.write("bootstrap", nonce, section=section, entry=entry, cap=self.caps.bootstrap)
        return Row(section=section, tokens=entry["tokens"], receipt=receipt)

    def hot(self) -> str:
        """The latest summaries that fit the cap, oldest first."""
        return tiers.join(self._ledger.read().state["hot"].value or [])

    def set_hot(self, text: str, *, nonce: str | None = None) -> Row:
        """Replace the hot summary with as much of the text as fits."""
        return self._write_hot(text, nonce, keep=False)

    def add_hot(self, text: str, *, nonce: str | None = None) -> Row:
        """Add to the end of the hot summary. The oldest parts make room."""
        return self._write_hot(text, nonce, keep=True)

    def _write_hot(self, text: str, nonce: str | None, keep: bool) -> Row:
        entry = tiers.clipped_entry(check_text("text", text, LONGEST_CONTENT), self.caps.hot, self._count)
        _, receipt = self._ledger.write("hot", nonce, hot=[entry], keep=keep, cap=self.caps.hot)
        return Row(tokens=entry["tokens"], receipt=receipt)

    def warm(self, query: str, tokens: int | None = None) -> list[Row]:
        """The notes for a query whose contents fit in `tokens`. Where not all do, higher levels win."""
        cap = read_body({"tokens": Field(int, self.caps.warm, least=0)}, {"tokens": tokens})["tokens"]
        found = self.search(query, WARM_CANDIDATES, kinds=["note"])
        if len(found) == WARM_CANDIDATES:  # observations may have crowded out the higher levels
            known = {note.id for note in found}
            found += [note for note in self._find(query, WARM_CANDIDATES, [[ABSTRACT]]) if note.id not in known]
        return tiers.fit(found, cap, self._count)

    # Ending conversations

    def close_scope(self, id: str, *, nonce: str | None = None) -> Row:
        """Erase its turns for good. Nothing of them is kept, unless the scope has `auto_compact`."""
        return self._close(self.scopes, id, [self.scopes.get(id).id], nonce)

    def close_trajectory(self, id: str, *, nonce: str | None = None) -> Row:
        """Close it and its scopes. Its artifacts stay."""
        scopes = self._ledger.read().state["children"][self.trajectories.get(id).id]
        return self._close(self.trajectories, id, scopes, nonce)

    def _close(self, table: Table, id: str, scopes: Iterable[str], nonce: str | None) -> Row:
        known = self._ledger.read().state["scopes"]
        for scope in scopes:
            if known[scope]["auto_compact"].value:
                self.compact(scope_id=scope)
        row, receipt = self._ledger.write("close", nonce, table=table.entity.table, id=id)
        self._ledger.erase_closed()
        return Row(table.entity.show(row, self._ledger.node.tenant_id), receipt=receipt)

    def compact(self, summarise: Summariser | None = None, *, scope_id: str | None = None) -> Row:
        """Add the turns that are not compacted yet, of one scope or of all, to the hot summary and the notes.

        The turns stay until their scope closes. What is taken from them is in history for good.
        """
        scopes = self._ledger.read().state["scopes"] if scope_id is None else [self.scopes.get(scope_id).id]
        done = Row(scopes=[], notes=[], receipt=None)
        failures = []
        for scope in scopes:
            try:
                if written := self._compact(scope, summarise or self._summarise):
                    done.update(scopes=[*done.scopes, scope], notes=done.notes + written[0], receipt=written[1])
            except cell.Faulted as failure:  # it does not hold up the others
                failures.append(failure)
        if failures:
            raise failures[0]
        return done

    def _compact(self, id: str, summarise: Summariser | None) -> tuple[list[str], Row] | None:
        state = self._ledger.read().state
        if not (scope := state["scopes"][id].value):
            return None
        since = scope["compacted_through"]
        turns = [*self.turns.complete(state["turns"][turn].value for turn in state["children"][id].keys(since))]
        if not turns:
            return None
        summary, notes = condense(scope, turns, summarise)
        through = {"compacted_through": turns[-1]["id"], "compacted_tokens": scope["tokens_used"]}
        hot = [tiers.clipped_entry(summary, self.caps.hot, self._count)] if summary else []
        try:
            return self._ledger.write(
                "compact", id=id, since=since, through=through, notes=notes, hot=hot, cap=self.caps.hot
            )
        except cell.Conflict:  # another process took some of these turns first
            return self._compact(id, summarise)

    def _compact_if_due(self, id: str) -> None:
        scope = self._ledger.read().state["scopes"][id].value
        if scope and scope["auto_compact"] and scope["tokens_used"] - scope["compacted_tokens"] > scope["token_budget"]:
            try:
                self._compact(id, self._summarise)
            except cell.Faulted:  # the turn is in, and the next one tries again
                logging.getLogger("cell").warning("the summariser failed, so the scope %s is not compacted", id)

    # Upkeep

    def gc(self) -> Row:
        """Delete what has outlived its time, finish any erasure that was cut short, and bring the index up to date."""
        state, done = self._ledger.read().state, Row(notes=0, artifacts=0, receipt=None)
        for table in ("notes", "artifacts"):
            rows = (state[table][id].value for id in state[table])
            for batch in batches([row["id"], row["changed_at"]] for row in rows if is_expired(row)):
                count, done["receipt"] = self._ledger.write("expire", table=table, rows=batch)
                done[table] += count
        self._ledger.erase_closed()
        self._search.refresh()
        return done

    def export_cards(self, folder: str | os.PathLike[str]) -> Row:
        """Write each note to a Markdown file in the folder."""
        return Row(exported=cards.write_folder(self.notes, folder), folder=os.fspath(folder))

    def import_cards(self, path: str | os.PathLike[str]) -> Row:
        """Read a card, or all in a folder and below. Bad ones are listed as `refused`, and the rest are imported."""
        known, done = (
            self._ledger.read().state["notes"],
            Row(imported=0, unchanged=0, refused=[], skipped=[], receipt=None),
        )
        changed = []
        for file, card in cards.read_folder(path, done.refused, done.skipped):
            if isinstance(card, cards.Tier):
                with cards.noting(file, done.refused):
                    if card.name != "hot":
                        done["receipt"] = self.set_bootstrap(*card).receipt
                    elif tiers.clipped_entry(card.text, self.caps.hot, self._count)["text"] not in self.hot():
                        done["receipt"] = self.add_hot(card.text).receipt
            elif cards.is_same(card, known[card["id"]].value):
                done["unchanged"] += 1
            else:
                changed.append(card)
        for batch in batches(changed):
            done["receipt"] = self._ledger.write("import", notes=batch)[1]
        self._search.refresh()
        return Row(done, imported=len(changed))

    # The memstate

    def snapshot(self) -> Row:
        """A small JSON reference to the notes and hot summary as they are: `particle`, `at`, `notes` and `index`."""
        return memstate.reference(self._ledger.read())

    def restore(self, snapshot: Mapping[str, Any] | None) -> Row:
        """Put back a snapshot, or with None empty both, in one commit. Restoring the answer's `previous` undoes it."""
        receipt = memstate.restore(self._ledger, snapshot)
        return Row(previous=memstate.reference(self._ledger.read(receipt["index"] - 1)), receipt=receipt)
