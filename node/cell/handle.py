"""A handle on one cell. Under `cell.open_async` each method is awaited."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cell.core.request import Progress
from cell.flows import Flow
from cell.view import View
from cell_model import Noun

if TYPE_CHECKING:
    from cell.base import BaseNode

Answer = TypeVar("Answer")

DEFAULT_ORIGIN = "local"
OPERATOR = "operator"


class BaseHandle(Generic[Answer]):
    def __init__(self, node: "BaseNode[Answer, Any, Any]", id: str, created: View | None) -> None:
        self.id = id
        self.created = created  # what `create` answered, if that is where the handle came from
        self._session = node._session
        self._drive: Callable[[Flow[View]], Answer] = node._drive

    def __repr__(self) -> str:
        return f"<cell {self.id}>"

    def _ask(self, command: str, **arguments: Any) -> Answer:
        return self._drive(self._session.ask(command, self.id, **arguments))

    def _work_through(self, command: str, progress: Progress | None, **arguments: Any) -> Answer:
        return self._drive(self._session.work_through(command, self.id, progress, **arguments))

    def _advance(self, command: str, wait: float | None, **arguments: Any) -> Flow[View]:
        return self._session.view((yield from self._session.advance(command, self.id, wait, **arguments)))

    # Events

    def submit(
        self,
        value: Noun,
        *,
        nonce: str | None = None,
        origin: str = DEFAULT_ORIGIN,
        context: str | None = None,
        queue_only: bool = False,
        wait: float | None = None,
    ) -> Answer:
        """Admit an event and run it. A repeated `nonce` admits nothing and answers with that event's result.

        Returns when the event is done, or waits on something that this node will not do: an act without an
        adapter here, an approval, an unknown outcome, or a sleep of more than five seconds. With `wait`, it
        returns when the event is done or that many seconds have passed. Raises if the event faults.
        """
        if queue_only:
            return self._ask("enqueue", value=value, nonce=nonce, origin=origin, context=context)
        return self._drive(self._advance("submit", wait, value=value, nonce=nonce, origin=origin, context=context))

    def submit_many(
        self,
        values: Iterable[Noun],
        *,
        nonce: str | None = None,
        origin: str = DEFAULT_ORIGIN,
        context: str | None = None,
        queue_only: bool = False,
        wait: float | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> Answer:
        """Submit a stream in batches. The nth has the nonce `NONCE:n`, so a second run adds only what is missing."""
        command, wait = ("enqueue_many", 0) if queue_only else ("submit_many", wait)
        flow = self._session.submit_many(
            command, self.id, values, nonce, wait, progress, origin=origin, context=context
        )
        return self._drive(flow)

    def run(self, *, wait: float | None = None) -> Answer:
        """Advance the cell until it blocks. It returns and raises as `submit` does."""
        return self._drive(self._advance("run", wait))

    # Effects

    def take(self, operation: str, *, taker: str = OPERATOR) -> Answer:
        """Record an attempt. Only then carry out the effect, and report with `outcome` or `fail`."""
        return self._ask("take", operation=operation, taker=taker)

    def outcome(self, operation: str, attempt: str, value: Noun) -> Answer:
        """Record that the effect happened, and run on."""
        return self._ask("outcome", operation=operation, attempt=attempt, value=value)

    def fail(self, operation: str, attempt: str, reason: str) -> Answer:
        """Record that the effect definitely did not happen. `run`, or a worker, goes on."""
        return self._ask("fail", operation=operation, attempt=attempt, reason=reason)

    def retry(self, operation: str, attempt: str) -> Answer:
        """Offer the operation again, accepting that its effect may then happen twice."""
        return self._ask("retry", operation=operation, attempt=attempt)

    def approve(self, operation: str, *, by: str = OPERATOR) -> Answer:
        return self._ask("approve", operation=operation, by=by)

    def deny(self, operation: str, reason: str | None = None) -> Answer:
        """Refuse an operation that waits for approval. The program can catch that."""
        return self._ask("deny", operation=operation, reason=reason)

    # The cell as a whole

    def pause(self, *, after_current: bool = False) -> Answer:
        """Start nothing new. With `after_current`, the live invocation first runs to its end."""
        return self._ask("pause", after_current=after_current)

    def resume(self) -> Answer:
        return self._ask("resume")

    def cancel(self) -> Answer:
        """End the live invocation, leaving the state as it was."""
        return self._ask("cancel")

    def retire(self) -> Answer:
        """Cancel all work, for good. The history stays readable."""
        return self._ask("retire")

    def grant(self, act: str, *, ask: bool = False) -> Answer:
        return self._ask("grant", act=act, ask=ask)

    def revoke(self, act: str) -> Answer:
        return self._ask("revoke", act=act)

    def dismiss(self) -> Answer:
        """Clear the notes of a bounce and of half-done events, which keep the cell in `list(faulted=True)`."""
        return self._ask("dismiss")

    def upgrade(
        self,
        source: str,
        *,
        migrate: str | None = None,
        dry_run: bool = False,
        file: str = "<source>",
        progress: Progress | None = None,
    ) -> Answer:
        """Give the cell new code. `migrate` is a rune expression that makes the new state from `~mem`.

        `dry_run` changes nothing: it replays past events on the new code, and lists where they would differ.
        """
        if dry_run:
            return self._work_through("rehearse", progress, source=source, file=file, migrate=migrate)
        return self._ask("upgrade", source=source, file=file, migrate=migrate)

    def fork(self, at: int | None = None, *, name: str | None = None, nonce: str | None = None) -> Answer:
        """A new cell with this one's code, grants and state, as of now or of the commit `at`. No work comes along."""
        return self._drive(self._fork(at, name, nonce))

    def _fork(self, at: int | None, name: str | None, nonce: str | None) -> Flow[View]:
        if at is None:  # fixed first, so that a request which is sent again makes the same cell
            at = (yield self._session.request("identify", self.id))["index"]
        return (yield from self._session.ask("fork", self.id, at=at, name=name, nonce=nonce))

    def purge(self, *, drop_messages: bool = False) -> Answer:
        """Remove a retired cell's content from the store's files. Its id and nonces stay spent."""
        return self._ask("purge", drop_messages=drop_messages)

    # Reading

    def diff(self, start: int, end: int) -> Answer:
        """The paths of the state that changed between two commits."""
        return self._ask("diff", start=start, end=end)

    def verify(self, *, head: str | None = None, progress: Progress | None = None) -> Answer:
        """Check and replay the whole history, or raise `Corrupt`. `head` is a commit that must still be in it."""
        return self._work_through("verify", progress, head=head)

    def export(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> Answer:
        return self._work_through("export", progress, path=os.path.abspath(path))

    def inspect(self, at: int | None = None) -> Answer:
        """The cell now, or as the commit with the index `at` left it."""
        return self._ask("inspect", at=at)

    def history(self, after: int | None = None, limit: int = 50, *, states: bool = True) -> Answer:
        """A page of commits. Pass its `next` as `after` for the following one."""
        return self._ask("history", after=after, limit=limit, states=states)

    def show(self, particle: str) -> Answer:
        """A commit, a record or a source, by its particle or a prefix of that."""
        return self._ask("show", reference=particle)

    def _next_page(self, after: int, states: bool) -> Flow[View]:
        yield self._session.request("watch", self.id, after=after, seconds=1.0)
        return (yield from self._session.ask("history", self.id, after=after, limit=256, states=states))
