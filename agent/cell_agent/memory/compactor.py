"""Choosing what to compact, and committing what came of it while others go on writing."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import cell
from cell import Row
from cell_agent.memory import compaction, hot, tiers
from cell_agent.memory.compaction import Summariser
from cell_agent.memory.ledger import Ledger, Moment, Written
from cell_agent.memory.owners import Stored
from cell_agent.memory.tables import Turns
from cell_agent.memory.tiers import Caps, Counter


class Compactor:
    def __init__(self, ledger: Ledger, turns: Turns, count: Counter, caps: Caps) -> None:
        self._ledger, self._turns, self._count, self._caps = ledger, turns, count, caps

    def scope(self, id: str) -> Stored:
        """Return a scope's row, which is empty if there is no such scope."""
        return self._ledger.reading(lambda now: now.state["scopes"][id].value or {})

    def compact(self, summarise: Summariser | None, scope_id: str | None, principles: bool) -> Row:
        """A failure of the summariser does not hold up the rest. The first one is raised at the end."""

        def jobs() -> Iterator[tuple[str | None, Callable[[], Written | None]]]:
            for scope in [scope_id] if scope_id else self._ledger.reading(lambda now: [*now.state["scopes"]]):
                yield scope, partial(self._compact, scope, summarise)
            if principles:
                for summaries in self._ledger.reading(lambda now: [*compaction.undistilled(now.state)]):
                    yield None, partial(self._distil, summaries, summarise)

        done, failures = Row(scopes=[], notes=[], receipt=None), []
        for scope, job in jobs():
            try:
                if written := job():
                    done.scopes.extend([scope] if scope else [])
                    done.notes.extend(written.answer)
                    done["receipt"] = written.receipt
            except cell.Faulted as failure:
                failures.append(failure)
        if failures:
            raise failures[0]
        return done

    def compact_if_due(self, id: str, summarise: Summariser | None) -> None:
        scope = self.scope(id)
        if scope and scope["auto_compact"] and scope["tokens_used"] - scope["compacted_tokens"] > scope["token_budget"]:
            try:
                self._compact(id, summarise)
            except cell.Faulted:  # The turn is in, and the next one tries again.
                logging.getLogger("cell").warning("the summariser failed, so the scope %s is not compacted", id)

    def _compact(self, id: str, summarise: Summariser | None) -> Written | None:
        def uncompacted(now: Moment) -> tuple[Stored, list[Stored]]:
            scope = now.state["scopes"][id].value
            ids = now.state["children"][id].keys(scope["compacted_through"]) if scope else ()
            return scope, [*self._turns.complete(now.state["turns"][turn].value for turn in ids)]

        scope, turns = self._ledger.reading(uncompacted)
        if not turns:
            return None
        summary, notes = compaction.condense(scope, turns, summarise)
        entry = tiers.clipped_entry(summary, self._caps.hot, self._count)

        def plan(now: Moment) -> Stored:
            if id not in now.state["scopes"]:  # Even a refused event would put an erased person's words in history.
                raise cell.Conflict(f"the scope {id!r} was deleted meanwhile")
            if any(turn["id"] not in now.state["turns"] for turn in turns) and _is_open(now, id):
                raise cell.Conflict("a turn was deleted meanwhile, or a restore took it away")
            return {
                "op": "compact",
                "id": id,
                "since": scope["compacted_through"],
                "through": {"compacted_through": turns[-1]["id"], "compacted_tokens": scope["tokens_used"]},
                "notes": notes,
                "hot": hot.addition(now.state, entry, notes[0], keep=True, cap=self._caps.hot) if summary else None,
            }

        try:
            return self._ledger.change(plan)
        except cell.Conflict:  # The scope has changed, as when another process took some of these turns first.
            return self._compact(id, summarise)

    def _distil(self, summaries: Sequence[Stored], summarise: Summariser | None) -> Written | None:
        if not (notes := compaction.distil(summaries, summarise)):
            return None

        def plan(now: Moment) -> Stored:
            if any(now.state["notes"][summary["id"]].value != summary for summary in summaries):
                raise cell.Conflict("a summary was changed meanwhile")
            sources = [{"id": summary["id"], "changed_at": summary["changed_at"]} for summary in summaries]
            return {"op": "distil", "notes": notes, "sources": sources}

        try:
            return self._ledger.change(plan)
        except cell.Conflict:  # The next compaction takes what is left of them.
            return None


def _is_open(now: Moment, scope: str) -> bool:
    return bool(now.state["scopes"][scope]["status"].value == "open")
