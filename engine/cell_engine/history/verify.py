"""`verify` for one cell: every particle and link, every invocation replayed, every index row rebuilt.

History is folded again in a scratch turn. Now and then the rows that it has made are compared with the store,
and those that agree are dropped. What is left are rows that a later commit must still change, so memory
follows the work in flight and not the length of the history.
"""

from collections import Counter
from collections.abc import Callable
from itertools import zip_longest

from cell_engine import keys
from cell_engine.code import machine
from cell_engine.history.chain import blaming, damage, sound_commits
from cell_engine.history.replay import PastRun, walk
from cell_engine.port import Reader, get_many, rows
from cell_engine.programs.checking import check_taken
from cell_engine.rules.invocation import MOST_INTERRUPTIONS, consequences, denial_fault, interruption_fault, run
from cell_engine.rules.upgrading import migrate
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import Noun, check_frozen, digest, limits, pack
from cell_model import records as r
from cell_model.errors import Corrupt
from cell_model.freezing import WRAPPED_NESTING
from cell_model.trees import SCALARS

WINDOW_COMMITS = 1024
MOST_PROVEN = 200_000  # This many checked chunks are remembered, so that one that commits share is checked once.
LEAVES = SCALARS | {bytes}
ROW_NAMES = {
    keys.HEADS: "head", keys.NAMES: "name", keys.NONCES: "nonce", keys.CODE_USERS: "code user",
    keys.WAITING: "waiting", keys.TIMERS: "timer", keys.COMMITS: "commit", keys.INBOX: "inbox",
    keys.OUTBOX: "outbox", keys.OPERATIONS: "operation", keys.OWN_CODE: "code", keys.MILESTONES: "milestone",
    keys.MEMBERS: "list", keys.ATTEMPTS: "attempt", keys.FAULTS: "fault", keys.FAULT_INDEX: "fault index",
}  # fmt: skip
# A row of these tables may be written twice, so it is compared only at the end, or it would be counted twice.
REWRITTEN = (keys.CODE_USERS, keys.OWN_CODE, keys.TIMERS)


class Audit:
    """The check of one cell."""

    def __init__(self, reader: Reader, address: bytes) -> None:
        self.reader = reader
        self.stored = Cell(address, reader)
        self.turn = Turn(Cell(address, reader), reader, 0)
        self.tally: Counter[bytes] = Counter()  # How many rows of each table the history accounts for.
        self.has_rounds = False  # Python code has run in the cell.
        self.carried = 0  # How many commits, all at the start, another runtime decided.
        self._proven: set[bytes] = set()

    def run(self, noted: str | None, progress: Callable[[int], None]) -> bool:
        """Raise `Corrupt` at the first thing that differs. Return whether the id of a commit begins with `noted`."""
        turn, cell, found, left = self.turn, self.turn.cell, False, 0
        self.stored.restore(turn.need(keys.HEADS + cell.address, "the head"))
        with blaming(turn):
            for data in sound_commits(self.reader, self.stored):
                self._fold(data)
                found = found or (noted is not None and cell.commit.hex().startswith(noted))
                if cell.index % WINDOW_COMMITS == WINDOW_COMMITS - 1:
                    # The rows that are left are read again each time, so that is done only when they have doubled.
                    if len(turn.writes) >= 2 * left:
                        self._compare(final=False)
                        left = len(turn.writes)
                    progress(WINDOW_COMMITS)
            turn.writes = turn.change(rewrite_head=True).writes
        self._compare(final=True)
        self._check_owned_rows()
        progress((cell.index + 1) % WINDOW_COMMITS)
        return found

    def _fold(self, data: bytes) -> None:
        turn, cell = self.turn, self.turn.cell
        commit = r.decode_commit(data, cell.chunks)
        self.has_rounds = self.has_rounds or any(type(fact) is r.Round for fact in commit.records)
        is_carried = type(commit.records[-1]) is r.Carried
        if is_carried:
            if self.carried != commit.number:
                raise Corrupt("it claims to come from another runtime, and the commit before it does not")
            self.carried += 1
        for item in walk(turn, commit):
            if type(item) is PastRun and not is_carried:
                _check_run(turn, item)
            elif type(item) is r.Birth and (r.cell_id(item) != cell.id or commit.number):
                raise Corrupt("its birth does not give the cell's id")
            elif type(item) is r.Upgrade:
                _check_migration(turn, item)
            if isinstance(item, r.Birth | r.Upgrade) and item.version is not None:
                check_taken(self.reader, cell, item)
        if len(self._proven) > MOST_PROVEN:
            self._proven.clear()
        cell.chunks.fresh.clear()  # The replay has made these again, which must not hide that the store lacks one.
        for fact in commit.records:
            for value in () if type(fact) is r.Round else fact:  # A round's lists hold ids, and no nouns.
                if type(value) not in LEAVES:
                    check_field(value, self._proven)
        turn.seal(data)
        del turn.writes[keys.commit(cell.address, cell.index)]

    def _compare(self, final: bool) -> None:
        """Drop the rows that agree with the store. At the end of the history, all of them must."""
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
        for particle in filter(None, (cell.code.source, cell.code.program)) if cell.program else ():
            turn.code(particle)
        if next(rows(self.reader, cell.prefix + keys.COMMITS, keys.number(cell.index + 1)), None):
            raise damage(cell, cell.index + 1, "it lies beyond the head")
        for table in (
            keys.INBOX,
            keys.OUTBOX,
            keys.OPERATIONS,
            keys.ATTEMPTS,
            keys.OWN_CODE,
            keys.MILESTONES,
            keys.FAULTS,
        ):
            require_count(self.reader, cell.prefix + table, self.tally[table], f"cell {cell.hex}")


def require_count(reader: Reader, prefix: bytes, expected: int, owner: str) -> None:
    if extra := sum(1 for _ in rows(reader, prefix)) - expected:
        raise Corrupt(f"{owner} has {extra:,} {ROW_NAMES[prefix[-1:]]} rows that no history accounts for")


def check_field(value: Noun, proven: set[bytes]) -> None:
    """A checkpoint wraps several nouns, so a record's field may be larger and deeper than a state."""
    check_frozen(value, proven, 4 * limits.STATE_BYTES, WRAPPED_NESTING)


def _check_run(turn: Turn, past: PastRun) -> None:
    """The rest of a commit, from the first record that a run made, must be what running again makes."""
    cell, current, recorded = turn.cell, turn.cell.current, past.records
    first = recorded[0]
    if current is None or current.stuck or (cell.open and current.redrive is None):
        raise Corrupt("it runs an invocation that was not ready")
    expected: list[r.Record]
    if current.denied:
        expected = [denial_fault(cell, current, current.denied, current.line, current.column)]
    elif current.reservations >= MOST_INTERRUPTIONS and type(first) is r.Fault and first.line is None:
        expected = [interruption_fault(current)]
    else:
        salt = next((fact.salt for fact in recorded if type(fact) is r.Operation), "")
        stop, rerun = run(turn, current, past.given, cell.steps - current.steps)
        facts = consequences(turn, current, stop, salt, past.given.outside)
        expected = list(rerun.amend(cell.id, facts) if rerun else facts)
    if pack(expected) != pack(recorded):
        for made, stored in zip_longest(expected, recorded):
            if type(made) is r.Fault and type(stored) is r.Fault and stored.cause is None:
                made = made._replace(cause=None)  # Format 1 recorded none.
            if _comparable(made) != _comparable(stored):
                kinds = [r.TAGS.get(type(fact), "nothing") for fact in (made, stored)]
                how = f"another {kinds[0]} than" if kinds[0] == kinds[1] else f"{kinds[0]} in place of the {kinds[1]}"
                raise Corrupt(f"replaying it gives {how} that which was recorded")


def _comparable(fact: r.Record | None) -> bytes:
    """A record's bytes, without a fault's wording, which may improve from one version to the next."""
    return pack((r.TAGS.get(type(fact)), fact._replace(reason="") if type(fact) is r.Fault else fact))


def _check_migration(turn: Turn, upgrade: r.Upgrade) -> None:
    state = turn.cell.state
    if upgrade.migration_program and upgrade.migration_source:
        source = turn.code(upgrade.migration_source).decode()
        steps = upgrade.migration_steps or upgrade.steps
        state = migrate(turn, machine(turn, upgrade.migration_program), source, state, steps)
    if pack(state) != pack(upgrade.state):
        raise Corrupt("replaying its migration gives another state than that which was recorded")
