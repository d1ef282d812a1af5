"""`verify` for one cell: every particle and link, every invocation replayed, every index row rebuilt.

History is folded again in a scratch turn. Now and then the rows that it has made are compared with the store,
and those that agree are dropped. What is left are rows that a later commit must still change, so memory
follows the work in flight and not the length of the history.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest

from cell_engine import keys
from cell_engine.code import machine
from cell_engine.history import reading
from cell_engine.history.chain import damage, sound_commits
from cell_engine.history.fold import record
from cell_engine.invocation import MOST_INTERRUPTIONS, consequences, denial_fault, interruption_fault, run
from cell_engine.port import Reader, get_many, rows
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_engine.upgrading import migrate
from cell_model import Noun, check_frozen, digest, limits, pack
from cell_model import records as r
from cell_model.errors import Corrupt, Error, Storage
from cell_model.freezing import WRAPPED_NESTING

WINDOW_COMMITS = 1024
MOST_PROVEN = 200_000
LEAVES = frozenset({type(None), bool, int, float, str, bytes})
MACHINE_MADE = (r.Emit, r.Send, r.Result, r.Checkpoint, r.Fault, r.Operation)
ROW_NAMES = {
    keys.HEADS: "head", keys.NAMES: "name", keys.NONCES: "nonce", keys.CODE_USERS: "code user",
    keys.WAITING: "waiting", keys.TIMERS: "timer", keys.COMMITS: "commit", keys.INBOX: "inbox",
    keys.OUTBOX: "outbox", keys.OPERATIONS: "operation", keys.OWN_CODE: "code", keys.MILESTONES: "milestone",
    keys.FLAGGED: "flag",
}  # fmt: skip
REWRITTEN = (keys.CODE_USERS, keys.OWN_CODE, keys.TIMERS)  # may be set twice, so they are judged only at the end


@contextmanager
def blaming(turn: Turn) -> Iterator[None]:
    """Whatever goes wrong in folding a commit is that commit's damage: its records can be any bytes at all."""
    try:
        yield
    except Storage:
        raise
    except (Error, TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
        if isinstance(error, Corrupt) and "index" in error.details:
            raise
        problem = str(error) if isinstance(error, Error) else "its records do not make sense"
        raise damage(turn.cell, turn.cell.index + 1, problem) from None


class Audit:
    def __init__(self, reader: Reader, address: bytes) -> None:
        self.reader = reader
        self.stored = Cell(address, reader)
        self.turn = Turn(Cell(address, reader), reader, 0)
        self.tally: Counter[bytes] = Counter()  # the rows that history accounts for, by table
        self.carried = 0  # the commits, all at the start, that another runtime decided
        self._proven: set[bytes] = set()

    def run(self, noted: str | None, progress: Callable[[int], None]) -> bool:
        """Raises `Corrupt` at the first thing that differs. Gives whether a commit begins with `noted`."""
        turn, cell, found = self.turn, self.turn.cell, False
        self.stored.restore(turn.need(keys.HEADS + cell.address, "the head"))
        with blaming(turn):
            for data in sound_commits(self.reader, self.stored):
                self._fold(data)
                found = found or (noted is not None and cell.commit.hex().startswith(noted))
                if cell.index % WINDOW_COMMITS == WINDOW_COMMITS - 1:
                    self._compare(final=False)
                    progress(WINDOW_COMMITS)
            turn.writes[keys.HEADS + cell.address] = b""  # so that `change` has something to hand over
            turn.writes = turn.change().writes
        self._compare(final=True)
        self._check_owned_rows()
        progress((cell.index + 1) % WINDOW_COMMITS)
        return found

    def _fold(self, data: bytes) -> None:
        turn, cell = self.turn, self.turn.cell
        commit = r.decode_commit(data, cell.chunks)
        reading.follow(turn, commit)
        replayed = type(commit.records[-1]) is r.Carried
        if replayed:
            if self.carried != commit.number:
                raise Corrupt("it claims to come from another runtime, and the commit before it does not")
            self.carried += 1
        for position, fact in enumerate(commit.records):
            kind = type(fact)
            if not replayed and (kind in MACHINE_MADE or (type(fact) is r.Denial and fact.operation is None)):
                _replay(turn, commit.records[position:])
                replayed = True
            elif type(fact) is r.Birth and (r.cell_id(fact) != cell.id or commit.number):
                raise Corrupt("its birth does not give the cell's id")
            elif type(fact) is r.Upgrade:
                _replay_migration(turn, fact)
            record(turn, fact)
        if len(self._proven) > MOST_PROVEN:
            self._proven.clear()
        cell.chunks.fresh.clear()  # the replay made these again, and the store must have them by itself
        for fact in commit.records:
            for value in fact:
                if type(value) not in LEAVES:
                    check_field(value, self._proven)
        turn.seal(data)
        del turn.writes[cell.prefix + keys.COMMITS + keys.number(cell.index)]

    def _compare(self, final: bool) -> None:
        writes, cell = self.turn.writes, self.turn.cell
        owned, stored = len(cell.prefix), get_many(self.reader, list(writes))
        for key, value in list(writes.items()):
            table = key[owned : owned + 1] if key[:1] == keys.OWNED else key[:1]
            if table in REWRITTEN and value is not None and not final:
                continue
            if stored[key] == value:
                del writes[key]
                self.tally[table] += value is not None
            elif final:
                message = f"cell {cell.hex}: the {ROW_NAMES[table]} row {key.hex()} is not what its history gives"
                raise Corrupt(message, cell=cell.hex, row=key.hex())

    def _check_owned_rows(self) -> None:
        turn, cell = self.turn, self.turn.cell
        for key, data in rows(self.reader, cell.prefix + keys.CHUNKS):
            if digest(data) != key[-keys.ID_BYTES :]:
                raise Corrupt(f"cell {cell.hex}: chunk {key[-keys.ID_BYTES :].hex()} is damaged", cell=cell.hex)
        for key, _ in rows(self.reader, cell.prefix + keys.OWN_CODE):
            turn.code(key[-keys.ID_BYTES :])
        if next(rows(self.reader, cell.prefix + keys.COMMITS, keys.number(cell.index + 1)), None):
            raise damage(cell, cell.index + 1, "it lies beyond the head")
        for table in (keys.INBOX, keys.OUTBOX, keys.OPERATIONS, keys.OWN_CODE, keys.MILESTONES):
            require_count(self.reader, cell.prefix + table, self.tally[table], f"cell {cell.hex}")


def require_count(reader: Reader, prefix: bytes, expected: int, owner: str) -> None:
    if extra := sum(1 for _ in rows(reader, prefix)) - expected:
        raise Corrupt(f"{owner} has {extra:,} {ROW_NAMES[prefix[-1:]]} rows that no history accounts for")


def check_field(value: Noun, proven: set[bytes]) -> None:
    """A checkpoint wraps several nouns, so a record's field may be larger and deeper than a state."""
    check_frozen(value, proven, 4 * limits.STATE_BYTES, WRAPPED_NESTING)


def _replay(turn: Turn, recorded: list[r.Record]) -> None:
    """The rest of a commit, from the first record that a run made, must be what running again makes."""
    cell, current, first = turn.cell, turn.cell.current, recorded[0]
    if current is None or cell.open:
        raise Corrupt("it runs an invocation that was not ready")
    expected: list[r.Record]
    if current.denied:
        expected = [denial_fault(cell, current, current.denied, current.line, current.column)]
    elif current.reservations >= MOST_INTERRUPTIONS and type(first) is r.Fault and first.line is None:
        expected = [interruption_fault(current)]
    else:
        salt = recorded[-1].salt if type(recorded[-1]) is r.Operation else ""
        expected = list(consequences(turn, current, run(turn, current, cell.steps - current.steps), salt))
    if pack(expected) != pack(recorded):
        for made, stored in zip_longest(expected, recorded):
            if _essence(made) != _essence(stored):
                kinds = [r.TAGS.get(type(fact), "nothing") for fact in (made, stored)]
                how = f"another {kinds[0]} than" if kinds[0] == kinds[1] else f"{kinds[0]} in place of the {kinds[1]}"
                raise Corrupt(f"replaying it gives {how} that which was recorded")


def _essence(fact: r.Record | None) -> bytes:
    """A fault's wording may improve from one version to the next."""
    return pack((type(fact).__name__, fact._replace(reason="") if type(fact) is r.Fault else fact))


def _replay_migration(turn: Turn, upgrade: r.Upgrade) -> None:
    state = turn.cell.state
    if upgrade.migration_program and upgrade.migration_source:
        source = turn.code(upgrade.migration_source).decode()
        state = migrate(turn, machine(turn, upgrade.migration_program), source, state)
    if pack(state) != pack(upgrade.state):
        raise Corrupt("replaying its migration gives another state than that which was recorded")
