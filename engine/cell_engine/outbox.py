"""The rows of a cell's outbox. history/fold_outbox.py writes them, and rules/messages.py delivers them."""

from typing import Literal, NamedTuple

from cell_model import Noun
from cell_model.records import Particle

MessageKind = Literal["send", "call", "reply", "refusal", "child", "spawn", "cancel", "tick"]
ONE_WAY: MessageKind = "send"
REQUEST: MessageKind = "call"
REPLY: MessageKind = "reply"
REFUSAL: MessageKind = "refusal"
START_CHILD: MessageKind = "child"  # It starts a workflow, and is answered as a request is.
START_ALONE: MessageKind = "spawn"
CANCEL: MessageKind = "cancel"  # Its sender no longer waits for the child.
TICK: MessageKind = "tick"  # A schedule sends it to itself, for the time of its next occurrence.


class Message(NamedTuple):
    """A row of the outbox. A request is answered by a reply or by a refusal."""

    kind: MessageKind
    id: Particle  # The id of the send, or of the operation that made the request.
    target: str
    value: Noun
    due: int  # This is 0 for a message that leaves at once.
    number: int
    event: Particle | None = None  # The event whose invocation sent it.
    hops: int = 0  # How many messages led to it, itself included, since the last outside cause or pause.
    trace: str | None = None
    chain: str | None = None  # This names that cause or pause, and all the messages that came of it share it.


class OutboxStart(NamedTuple):
    """Where a reader of the outbox begins. Every message before that is delivered.

    A store keeps a marker for each deleted row for some time, and a scan has to step over those.
    Messages that leave at once sort before the delayed ones, so each group has a start of its own.
    """

    immediate: int = 0  # A message's number.
    delayed: tuple[int, int] = (1, 0)  # A message's time and number.
