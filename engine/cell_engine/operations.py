"""What has become of an operation and its attempts, and the index that finds those that need something."""

from collections import OrderedDict, defaultdict
from heapq import heappop, heappush
from typing import Literal, NamedTuple

from cell_engine.acts import ADAPTER_ACT, RUNTIME_ACTS, Act
from cell_model import Noun
from cell_model.records import Operation, Particle

PATIENT_LOOKUPS = 10  # Once more lookups than this have given no answer, a person is asked to look too.
# An idempotent attempt's lease is first looked at after this long, so that quick effects never cost a check.
LEASE_CHECK_MS = 1000


# An attempt with a lookup is `running` at first. Once in doubt, it is `lingering` for as long as a live worker may
# still be at it, and then `settling`. A lookup is then `wanted`, until a worker has `asked`.
Stage = Literal["running", "lingering", "settling", "wanted", "asked"]


class InquiryState(NamedTuple):
    """How far an attempt is on the way to being looked up."""

    settle_after: int
    stage: Stage = "running"
    asked: int = 0


class AttemptState(NamedTuple):
    """An attempt, and what has become of it."""

    id: Particle
    taker: str
    request: str  # The request that took it. If that is sent again, it gets this attempt rather than a new one.
    backoff: int | None  # Milliseconds from a doubt to the automatic retry, or None if there is to be none.
    at: int
    doubt: str | None = None  # Why its taker gave up without a result.
    retry_at: int | None = None  # The time of the automatic retry, or of the next step of the inquiry.
    retried: Literal["asked", "automatic"] | None = None
    result: Particle | None = None  # The id of its outcome, failure or deferral.
    deferral: str | None = None  # Why its effect did not happen, if the operation is tried again for that.
    inquiry: InquiryState | None = None  # This is set if a lookup can settle it.

    @property
    def was_repeated_in_doubt(self) -> bool:
        """Whether it was retried only because its adapter is idempotent."""
        return self.retried == "automatic" and self.deferral is None

    @property
    def awaits_lookup(self) -> bool:
        """Whether a lookup is expected to settle it. After a few without an answer, a person should look too."""
        return self.inquiry is not None and self.inquiry.asked <= PATIENT_LOOKUPS

    @classmethod
    def from_row(cls, row: Noun) -> "AttemptState":
        stored = cls(*row)
        return stored._replace(inquiry=InquiryState(*stored.inquiry)) if stored.inquiry else stored

    def with_result(self, result: Particle) -> "AttemptState":
        """A copy with this result. It is much quicker than `_replace`."""
        return AttemptState(
            self.id, self.taker, self.request, self.backoff, self.at, self.doubt, self.retry_at, self.retried, result,
            self.deferral, self.inquiry,
        )  # fmt: skip


class Settlement(NamedTuple):
    """An operation's value, or the reason for its definite failure."""

    ok: bool
    value: Noun


class OperationState(NamedTuple):
    """An operation, and what has become of it. Its row is kept for good, since a result may come at any time."""

    id: Particle
    record: Operation
    at: int
    attempts: tuple[AttemptState, ...] = ()
    approved: bool = False
    closed: bool = False  # No invocation waits for it any more: it was settled, denied or cancelled.
    answer: Settlement | None = None
    archived: int = 0  # How many attempts, after the first, have moved to rows of their own.

    @property
    def tried(self) -> int:
        """How many attempts it has had."""
        return len(self.attempts) + self.archived

    @property
    def act(self) -> Act:
        """Its act's row in the table of acts."""
        return RUNTIME_ACTS.get(self.record.act, ADAPTER_ACT)

    @property
    def unsettled(self) -> AttemptState | None:
        """The attempt whose effect may be happening, or may have happened."""
        if self.attempts and not self.closed and not (last := self.attempts[-1]).retried and last.deferral is None:
            return last
        return None

    @property
    def deferred(self) -> AttemptState | None:
        """The attempt whose effect did not happen, while the operation waits to be offered again."""
        if self.attempts and not self.closed and not (last := self.attempts[-1]).retried and last.deferral is not None:
            return last
        return None

    @property
    def deadline(self) -> int | None:
        """Its time-out applies only while it is certain that its effect has not happened."""
        return self.record.deadline if not self.attempts or self.attempts[-1].deferral is not None else None

    @property
    def needs_idempotent_adapter(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].was_repeated_in_doubt

    @property
    def due(self) -> int | None:
        """When the runtime must next look at it."""
        if self.closed:
            return None
        if not self.attempts:
            held_for_approval = self.record.ask and not self.approved and self.act.is_timer
            return None if held_for_approval else self.record.deadline
        attempt = self.attempts[-1]
        if attempt.deferral is not None:
            times = (self.record.deadline, None if attempt.retried else attempt.retry_at)
            return min((time for time in times if time is not None), default=None)
        if attempt.retried or (attempt.backoff is None and (not attempt.inquiry or attempt.inquiry.stage == "wanted")):
            return None
        return attempt.at + LEASE_CHECK_MS if attempt.retry_at is None else attempt.retry_at

    def with_attempts(self, attempts: tuple[AttemptState, ...], answer: Settlement | None = None) -> "OperationState":
        """A copy with these attempts, and closed by `answer` if there is one. It is much quicker than `_replace`."""
        closed = self.closed or answer is not None
        return OperationState(
            self.id, self.record, self.at, attempts, self.approved, closed, answer or self.answer, self.archived
        )

    @classmethod
    def from_row(cls, row: Noun) -> "OperationState":
        """Storage turns every tuple into a list, and this gives them their types back."""
        id, record, at, attempts, approved, closed, answer, *later = row
        attempts, answer = tuple(map(AttemptState.from_row, attempts)), answer and Settlement(*answer)
        return cls(id, Operation(*record), at, attempts, approved, closed, answer, *later)


Queue = OrderedDict[Particle, OperationState]


class OperationIndex:
    """A cell's open operations, by what they need. It is told of each change, so no turn has to look at them all.

    The queues are `OrderedDict`s because they are emptied from the front, and finding the first entry of a plain
    dict steps over all that were removed before it.
    """

    __slots__ = ("_deadlines", "_taken_by", "due", "offered", "offered_if_idempotent", "to_look_up", "unsettled")

    def __init__(self) -> None:
        self.offered: Queue = OrderedDict()  # Any adapter for the act may take these.
        self.offered_if_idempotent: Queue = OrderedDict()  # These were retried automatically.
        self.unsettled: dict[Particle, OperationState] = {}
        self.to_look_up: Queue = OrderedDict()  # These are unsettled too, and wait for an adapter with a lookup.
        self._taken_by: defaultdict[str, dict[Particle, None]] = defaultdict(dict)  # The ids that each request took.
        self.due: dict[Particle, int] = {}  # The time of each one's timer, if it has one.
        self._deadlines: list[tuple[int, Particle]] = []  # A heap, in which an entry counts while `due` agrees.

    def update(self, operation: OperationState, may_be_offered: bool) -> None:
        """`may_be_offered` says that an adapter serves its act, and that it needs no approval."""
        id, attempts = operation.id, operation.attempts
        if id in self.offered:
            del self.offered[id]
        elif id in self.unsettled:
            self._forget_taker(self.unsettled.pop(id))
            self.to_look_up.pop(id, None)
        elif id in self.offered_if_idempotent:
            del self.offered_if_idempotent[id]

        if operation.closed:
            pass
        elif attempts and not attempts[-1].retried:
            if (last := attempts[-1]).deferral is None:
                self.unsettled[id] = operation
                self._taken_by[last.request][id] = None
                if last.inquiry and last.inquiry.stage == "wanted":
                    self.to_look_up[id] = operation
        elif may_be_offered and attempts and operation.needs_idempotent_adapter:
            self.offered_if_idempotent[id] = operation
        elif may_be_offered:
            self.offered[id] = operation

        if (due := operation.due) is None:
            if id in self.due:
                del self.due[id]
        elif due != self.due.get(id):
            self.due[id] = due
            heappush(self._deadlines, (due, id))

    def _forget_taker(self, operation: OperationState) -> None:
        request = operation.attempts[-1].request
        del self._taken_by[request][operation.id]
        if not self._taken_by[request]:
            del self._taken_by[request]

    def forget_closed(self) -> None:
        """Free what is left of a batch whose operations are all closed."""
        self._deadlines.clear()

    def first_offer(self, is_idempotent: bool) -> OperationState | None:
        """The next operation that an adapter may take."""
        queue = self.offered_if_idempotent if is_idempotent and self.offered_if_idempotent else self.offered
        return next(iter(queue.values()), None)

    def taken_by(self, request: str) -> OperationState | None:
        """The operation whose unsettled attempt this request made."""
        return self.unsettled[next(iter(self._taken_by[request]))] if request in self._taken_by else None

    def next_due(self) -> int | None:
        """The earliest time at which an operation must be looked at."""
        while self._deadlines:
            due, id = self._deadlines[0]
            if self.due.get(id) == due:
                return due
            heappop(self._deadlines)
        return None

    def due_by(self, now: int) -> list[Particle]:
        """The operations whose time has come, earliest first. They stay due until a record changes that."""
        found: dict[Particle, int] = {}
        while (due := self.next_due()) is not None and due <= now:
            _, id = heappop(self._deadlines)
            found[id] = due
        for id, due in found.items():
            heappush(self._deadlines, (due, id))
        return list(found)
