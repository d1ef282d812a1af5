"""Remembering, recalling and correcting. Whoever sets the tools up says whose notes they are; the model cannot."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import cell
from cell_agent.briefs.sources import cited
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools.tool import Call, Tool

if TYPE_CHECKING:
    from cell_agent import Memory
    from cell_agent.tools.plugins import MemoryProvider

CONTENT = TEXT | {"maxLength": 2000}
ID = TEXT | {"maxLength": 200}
LIMIT = {"type": "integer", "minimum": 1, "maximum": 50}
NOTE = record({"content": CONTENT}, supersedes=ID | {"description": "The id of a note that this one corrects"})
QUESTION = record({"query": TEXT | {"maxLength": 1000}}, limit=LIMIT)
PAGE = record({}, after=ID, limit=LIMIT)
ONE = record({"id": ID})
EDIT = record({"id": ID, "content": CONTENT})
RECALLED, LISTED = 5, 20
SHOWN = ("id", "content", "type", "namespace", "tags", "sources", "created_at", "supersedes", "superseded_by")


class OwnNotes:
    """One owner's notes. With a named `namespace` it writes there, and sees no other named one."""

    def __init__(
        self, memory: "Memory", *, user_id: str | None = None, agent_id: str | None = None, namespace: str | None = None
    ) -> None:
        self._memory, self._namespace = memory, namespace
        self._owner: dict[str, Any] = {"user_id": user_id, "agent_id": agent_id}

    def remember(self, text: str, operation: str | None, supersedes: str | None = None) -> str:
        """Return the note's id."""
        with _refusals():
            namespace = self._own(supersedes).namespace if supersedes else self._namespace
            fields = {"tags": ["remembered"], "namespace": namespace, "supersedes": supersedes, **self._owner}
            return str(self._memory.notes.add(content=text, nonce=operation, **fields).id)

    def recall(self, query: str, limit: int) -> list[str]:
        found = self._memory.search(query, limit, kinds=["note"], within=self._namespace, **self._owner)
        return [cited(note) for note in found]

    def page(self, after: str | None, limit: int) -> dict[str, Any]:
        page = self._memory.notes.list(after=after, limit=limit, **self._owner)
        return {"notes": [cited(note) for note in page.notes if self._sees(note)], "next": page.next}

    def show(self, id: str) -> dict[str, Any]:
        with _refusals():
            note = self._seen(id)
        return {name: note[name] for name in SHOWN if note.get(name)}

    def edit(self, id: str, text: str, operation: str | None) -> None:
        with _refusals():
            self._memory.notes.update(self._own(id).id, content=text, nonce=operation, **self._owner)

    def forget(self, id: str) -> int:
        """Return how many notes were erased, counting those that were derived from it."""
        with _refusals():
            return int(self._memory.forget(self._own(id).id, **self._owner).forgotten["notes"])

    def _sees(self, note: cell.Row) -> bool:
        in_reach = self._namespace in (None, note.namespace) or "/" not in note.namespace
        return in_reach and note.agent_id in (None, self._owner["agent_id"])

    def _seen(self, id: str) -> cell.Row:
        try:
            note = self._memory.notes.get(id, **self._owner)
        except cell.NotFound:
            note = None
        if note is None or not self._sees(note):
            raise cell.NotFound(f"there is no note {id!r}")
        return note

    def _own(self, id: str) -> cell.Row:
        """A shared note reaches other prompts than this one's, so it is not this one's to change."""
        note = self._seen(id)
        if any(note[name] != own for name, own in self._owner.items()) or self._namespace not in (None, note.namespace):
            raise cell.Denied(f"the note {id} is shared with others, so it cannot be changed from here")
        return note


@contextmanager
def _refusals() -> Iterator[None]:
    """After these errors nothing was written, so the model can be told."""
    try:
        yield
    except (cell.Invalid, cell.Limit, cell.NotFound, cell.Denied) as refusal:
        raise cell.Failed(str(refusal)) from None


def tools(providers: Sequence["MemoryProvider"]) -> list[Tool]:
    """The agent's own notes come first among the providers, if it has any."""
    own = providers[0] if isinstance(providers[0], OwnNotes) else None

    def remember(call: Call) -> str:
        text = call.secrets.scrub(call.arguments["content"])
        for done, provider in enumerate(providers):
            try:
                if isinstance(provider, OwnNotes):
                    provider.remember(text, call.operation, call.arguments.get("supersedes"))
                else:
                    provider.remember(text, call.operation)
            except cell.Failed as refusal:
                if not done:
                    raise
                return f"remembered, but only in {done} of {len(providers)} memories: {refusal}"
        return "remembered"

    def recall(call: Call) -> str:
        query, limit = call.arguments["query"], int(call.arguments.get("limit", RECALLED))
        found = dict.fromkeys(text for provider in providers for text in provider.recall(query, limit))
        return "\n".join(f"- {text}" for text in found) or "[nothing found]"

    return [
        Tool("remember", "Keep a short fact or lesson for later tasks.", NOTE, "writes_files", remember),
        Tool("recall", "Search what was remembered.", QUESTION, "read_only", recall),
        *(_upkeep(own) if own else ()),
    ]


def _upkeep(notes: OwnNotes) -> list[Tool]:
    def as_json(read: Callable[[dict[str, Any]], object]) -> Callable[[Call], str]:
        return lambda call: json.dumps(read(call.arguments), ensure_ascii=False)

    def edit(call: Call) -> str:
        notes.edit(call.arguments["id"], call.secrets.scrub(call.arguments["content"]), call.operation)
        return "edited"

    def forget(call: Call) -> str:
        return f"notes erased: {notes.forget(call.arguments['id'])}"

    page = as_json(lambda asked: notes.page(asked.get("after"), int(asked.get("limit", LISTED))))
    return [
        Tool("list_notes", "List what was remembered.", PAGE, "read_only", page),
        Tool("show_note", "Read one note.", ONE, "read_only", as_json(lambda asked: notes.show(asked["id"]))),
        # These two destroy what is there, so a rule that allows `remember` by its class must not allow them.
        Tool("edit_note", "Replace a note's text.", EDIT, "admin", edit),
        Tool("forget", "Erase a note for good, with what came from it.", ONE, "admin", forget),
    ]
