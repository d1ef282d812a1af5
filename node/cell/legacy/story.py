"""What happened to one cell of the original, read from its commits. Nouns stay encoded until they are needed."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cell.legacy.graph import Graph, Node
from cell.legacy.redb import Table
from cell_model.errors import Corrupt

ACTS = dict(enumerate(("emit", "query", "link", "seal", "subscribe", "host"), 0xAC75000000000001))
LIFECYCLES = ("active", "paused", "retiring", "retired")
ACCOUNTING = ("$reserve", "$yield", "$recover-budget")
LARGEST_STEP_LIMIT = 1_000_000


@dataclass
class Effect:
    id: bytes
    act: str
    argument: bytes
    attempt: bytes | None = None
    value: bytes | None = None
    failure: str | None = None


@dataclass
class Input:
    """A submitted event, and all that came of it."""

    id: bytes
    nonce: str
    value: bytes
    context: str | None
    state: bytes  # The state that it started from.
    effects: list[Effect] = field(default_factory=list)
    result: bytes | None = None
    fault: str | None = None


class Entry(NamedTuple):
    """One commit after the birth."""

    commit: bytes
    kind: str
    input: Input | None  # The event that was live.
    effect: Effect | None  # That event's latest effect.
    remark: str


class Story:
    def __init__(self, graph: Graph, history: Table, id: bytes, head: bytes) -> None:
        birth = Node(graph, id).fields("birth")
        _, limit, acts = birth[2].follow("local-policy")
        self.id = id
        self.nonce = birth[1].nonce()
        self.source = birth[3].follow("definition")[2].artifact().decode()
        self.step_limit = limit.uint()
        self.acts = sorted(ACTS[tag.uint()] for tag in acts.items())
        self.initial = self.state = birth[5].follow("snapshot")[1].artifact()
        self.lifecycle = "installed"
        self.entries: list[Entry] = []
        self.inputs: list[Input] = []
        self.live: Input | None = None

        _require(0 < self.step_limit <= LARGEST_STEP_LIMIT, "its step limit is out of range")
        previous, snapshot = id, birth[5]
        for index in range(1, int.from_bytes(head[:8], "little") + 1):
            commit = history.get(id + index.to_bytes(8))
            if commit is None:
                raise Corrupt(f"its commit {index} is missing")
            fields = Node(graph, commit).fields("commit")
            _require(fields[2].target().particle == previous, f"its commit {index} does not follow the one before")
            self._read(commit, fields)
            previous, snapshot = commit, fields[4]
        _require(previous == head[8:], "its head is not its last commit")
        _require(snapshot.follow("snapshot")[1].artifact() == self.state, "its history does not lead to its state")

    def _read(self, commit: bytes, fields: list[Node]) -> None:
        (reference,) = fields[5].items()
        event = reference.follow("event")
        kind, payload, live, remark = event[3].text(), event[4], self.live, ""
        if kind in LIFECYCLES:
            self.lifecycle = kind
        elif kind == "main":
            _require(live is None, "it admits an event while another is live")
            context = event[5].optional()
            live = self.live = Input(
                reference.target().particle,
                event[1].nonce(),
                payload.artifact(),
                context.target().particle.hex() if context else None,
                self.state,
            )
            self.inputs.append(live)
        elif live is None:
            raise Corrupt(f"it records {kind!r} while no event is live")
        elif kind == "$complete":
            self.state = live.result = payload.artifact()
            self.live = None
        elif kind == "$fault":
            live.fault, self.live = payload.artifact().decode(), None
        elif kind == "$denied":
            denials = [each for each in fields[6].items() if each.target().schema() == "local-denial"]
            remark = "".join(denial.follow("local-denial")[4].artifact().decode() for denial in denials)
        elif kind not in ACCOUNTING:
            (row,) = fields[4].follow("snapshot")[8].target().items()
            _read_effect(kind, row.pair()[1].follow("outbox-entry"), live.effects)
        self.entries.append(Entry(commit, kind, live, live.effects[-1] if live and live.effects else None, remark))


def _read_effect(kind: str, outbox: list[Node], effects: list[Effect]) -> None:
    operation = outbox[0].follow("operation")
    id = operation[0].target().particle
    if kind == "$act":
        _require(not effects or effects[-1].value is not None, "it acts before its last act is answered")
        effects.append(Effect(id, ACTS[operation[3].follow("act")[0].uint()], operation[4].artifact()))
        return
    effect = effects[-1]
    is_open = effect.value is None and effect.failure is None
    _require(effect.id == id and is_open, "it speaks of an operation that is not open")
    if kind == "$attempt" and effect.attempt is None:
        (attempt,) = outbox[2].items()
        effect.attempt = attempt.follow("attempt")[0].target().particle
    elif kind == "$outcome" and effect.attempt and (reference := outbox[3].optional()):
        outcome = reference.follow("outcome")
        if value := outcome[3].optional():
            effect.value = value.artifact()
        else:
            effect.failure = outcome[4].pair()[1].artifact().decode()
    else:
        raise Corrupt(f"it records {kind!r} out of place")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Corrupt(otherwise)
