"""A link: the way from a client or a worker to whoever holds the store."""

from contextlib import AbstractContextManager, nullcontext

from cell_engine.commands.base import Progress, Request
from cell_engine.commands.working import Report, Visit
from cell_engine.replies import Effect, Reply, RunRound
from cell_model import Noun

FORKED = "this node was opened before the process forked; call `cell.open` in the child"


class Link:
    """A reply is given only once all that it shows is durable."""

    tenant: str | None = None  # A server's link reaches only the tenant of its credential.

    @property
    def holds_store(self) -> bool:
        """Whether this process has the store, and no other can at the same time."""
        return False

    def holders_time(self) -> int | None:
        """The time by the holder's clock, if this process holds the store."""
        return None

    def noting_outcome(self, effect: Effect, value: Noun) -> AbstractContextManager[bool]:
        """If it gives True and this process dies in the block, the next holder records the effect's outcome."""
        return nullcontext(False)

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        raise NotImplementedError

    def call_at_once(self, request: Request) -> Reply | None:
        """Do it only if that takes no waiting. The reply, or a refusal, counts once `sync` has returned."""
        return None

    def sync(self) -> None:
        """Make durable what `call_at_once` has done."""

    def hurry(self) -> None:
        """The node is about to close, so calls that are stuck in the store should give up."""

    def close(self) -> None:
        raise NotImplementedError


def needs_sync(request: Request, reply: Reply) -> bool:
    """A round has no effects, and its report is synced with all that came before it.

    So it may start at once, if no caller is told anything and the worker cannot outlive what is not yet durable.
    A step's result must be safe first, though: it exists nowhere else, and the code could kill its process.
    """
    if type(reply) is not RunRound or not (request.taker and request.taker.lease.holds_store):
        return True
    if reply.tells_of_step or isinstance(request.command, Report):
        return True
    return not (reply.answer is None or type(reply.answer) is Visit)
