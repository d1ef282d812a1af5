"""The real engine, holder, scheduler, worker and client, on a faulty store. features/ says what happens to them.

Each move takes a seeded generator and nothing else, so a run can be repeated from its seed.
"""

from collections import Counter
from contextlib import suppress

import cell
from cell.holder.holder import Holder
from cell.transport.decoding import all_commands
from cell.worker.steps import Returned
from cell_engine import keys
from cell_engine.commands.base import Request
from cell_engine.operations import AttemptState, OperationState
from cell_engine.replies import Perform
from cell_model import Chunks, digest, unpack
from simulation.faulty import FaultyStore, fail
from simulation.process import Process
from simulation.registry import ACTS, DEEDS, GRANTS, HOOKS, MOVES

NAMES = ("north", "south", "west")
PROGRAM = """
initial [];
let onward = {id: event.id + ">", deed: event.then, to: event.to, then: "plain"};
try {
    match event.deed {
        DEEDS
        _ => null,
    };
} catch reason { }
if starts_with(event.deed, "doomed") { fail("doomed") }
push(~mem, event.id)
"""
DAY_MS = 86_400_000
PROCESSES = 2


class AdapterError(Exception):
    """What an adapter raises when a move has it go wrong."""


class World:
    def __init__(self, node_count):
        self.store, self.node_count = FaultyStore(), node_count
        self.now = 1_700_000_000_000  # The wall clock, which may jump either way.
        self.seconds = 0.0  # The monotonic clock.
        self.jumped_ms = 0  # How far the wall clock has moved, in all, while no flow could take a step.
        self.source = PROGRAM.replace("DEEDS", "\n".join(f'"{name}" => {code},' for name, code in DEEDS.items()))
        maker = cell.testing.Node(store=self.store, now=self.now)
        self.ids = [maker.create(self.source, allow=GRANTS, ask=["ask"], name=name).id for name in NAMES]
        self.acknowledged = set()  # The ids of the events whose submit was answered.
        self.held = []  # The effects that were taken without a real worker, and have not been reported.
        self.executions, self.asked_retries = Counter(), Counter()  # These are by operation.
        self.seen = Counter()  # How often each fault was really made, so that a test can tell that none is idle.
        self.is_rival = self.is_calm = False
        self._notes, self._rereads = {}, 0
        self.restart()
        self.processes = []
        for _ in range(PROCESSES):
            self.add_process()

    def restart(self):
        self.nodes = [Holder(self.store, lambda: self.now, scheduler_threads=0) for _ in range(self.node_count)]
        for node in self.nodes:
            node.background.scheduler.start()
        self._rereads += 1

    def crash(self, chance):
        """The holders' machine loses power. The users' processes live on."""
        self.store.crash(chance)
        self.restart()

    def add_process(self):
        self.seen["process"] += 1
        number = self.seen["process"]
        self.processes.append(Process(self, number % self.node_count, f"process-{number}"))

    def notes(self, kind):
        if kind not in self._notes:
            self._notes[kind] = kind()
        return self._notes[kind]

    def tell(self, moment, *arguments):
        for hook in HOOKS[moment]:
            hook(self, *arguments)

    @property
    def changes(self):
        """It grows whenever a poll might have something new to find."""
        return self.store.changes + self._rereads

    def new_event(self, chance, deeds=None):
        deeds, to = deeds or [*DEEDS], chance.choice((*NAMES, "nobody"))
        return {"id": chance.randbytes(6).hex(), "deed": chance.choice(deeds), "to": to, "then": chance.choice(deeds)}

    # Requests

    def pick_node(self, chance):
        return 1 if self.is_rival else chance.randrange(self.node_count)

    def call(self, chance, node, request):
        reply = self.amid_mischief(chance, node, lambda: self.nodes[node].call(request))
        if head := (answer := reply.answer or {}).get("head"):
            commit = self.durable_row(answer["cell"], keys.COMMITS, keys.number(head["index"]))
            assert commit and digest(commit).hex() == head["commit"], "a reply showed a commit that is not durable"
        return reply

    def ask(self, chance, command, id, taker=None, /, **arguments):
        """Send one command by name, and return the reply, or None if it was refused or its sender gave up."""
        request = Request(all_commands()[command](**arguments), "local", chance.randbytes(16).hex(), id, taker=taker)
        node, applied = self.pick_node(chance), None
        while True:
            try:
                reply = self.call(chance, node, request)
                cancelled = (reply.answer or {}).get("cancelled")
                assert applied in (None, cancelled), "a request that was sent twice cancelled twice"
                if self.is_rival or chance.random() > 0.08:
                    if type(reply) is Perform:
                        self.hold(reply.effect.cell, reply.effect)
                    return reply
                applied = cancelled or None  # The reply is lost.
            except cell.Storage:
                if self.is_rival:
                    return None
            except cell.Corrupt:
                raise
            except cell.Error:
                return None
            if chance.random() < 0.5:
                self.crash(chance)
            if chance.random() < 0.2:
                return None

    def amid_mischief(self, chance, node, work):
        def mischief(moment):
            roll = chance.random()
            if roll < 0.015:
                if moment == "after commit":
                    # Nobody hears of this commit. A directory must then be reopened, and PostgreSQL reads it again.
                    self.nodes[node].read_indexes_again()
                fail(moment)
            if roll < 0.1 and moment == "before commit" and node == 0 and self.node_count > 1:
                self.is_rival = True  # The other node gets in between this one's decision and its commit.
                try:
                    chance.choice([move for move in MOVES if move.is_rival]).make(self, chance)
                finally:
                    self.is_rival = False

        if self.is_calm:
            return work()
        outer, self.store.mischief = self.store.mischief, mischief
        try:
            return work()
        finally:
            self.store.mischief = outer

    def pass_notices(self, node):
        """This stands for the notices that nodes send each other. A single node must manage without."""
        if self.node_count > 1:
            self.nodes[node].read_indexes_again()
            self._rereads += 1

    # Effects

    def durable_row(self, id, table, tail):
        return self.store.durable.get(keys.OWNED + b"local\0" + bytes.fromhex(id) + table + tail)

    def durable_attempt(self, effect):
        """The effect's operation and attempt, as they would be found after a crash."""
        row = self.durable_row(effect.cell, keys.OPERATIONS, bytes.fromhex(effect.operation))
        operation = OperationState.from_row(unpack(row, Chunks()))
        if archived := self.durable_row(effect.cell, keys.ATTEMPTS, operation.id + bytes.fromhex(effect.attempt)):
            return operation, AttemptState.from_row(unpack(archived, Chunks()))
        return operation, next(attempt for attempt in operation.attempts if attempt.id.hex() == effect.attempt)

    def execute(self, id, effect):
        if getattr(effect, "is_lookup", False):
            return
        row = self.durable_row(id, keys.OPERATIONS, bytes.fromhex(effect.operation))
        assert row and bytes.fromhex(effect.attempt) in row, "an effect was offered without a durable attempt"
        self.executions[effect.operation] += 1
        allowed = ACTS[effect.act].attempts + self.asked_retries[effect.operation]
        assert self.executions[effect.operation] <= allowed, "an effect was offered again unasked"

    def hold(self, id, effect):
        self.execute(id, effect)
        self.held.append((id, {"operation": effect.operation, "attempt": effect.attempt}))

    # Flows and time

    def steppable(self):
        drivers = [process.driver for process in self.processes]
        return [(driver, task) for driver in drivers for task in driver.tasks if driver.can_step(task)]

    def calls(self):
        """The adapters that are at work, each with its driver."""
        return [(process.driver, call) for process in self.processes for call in process.driver.calls]

    def calm_down(self, chance):
        """With no fault, let the schedulers and flows go as far as they can. Adapters return, unless they overran."""
        self.is_calm = True
        for node in range(self.node_count):
            self.pass_notices(node)
        for _ in range(20_000):
            if steppable := self.steppable():
                chance.shuffle(steppable)
                for driver, task in steppable:
                    if driver.can_step(task):
                        driver.step(task, chance)
            elif calls := [(driver, call) for driver, call in self.calls() if not call.overran]:
                driver, call = chance.choice(calls)
                driver.end_call(call, Returned(1))
            elif not any(node.background.scheduler.step() for node in self.nodes):
                break
        else:
            raise AssertionError("the flows never come to rest")
        self.is_calm = False
        self.processes = [process for process in self.processes if process.driver.tasks or process.driver.calls]
        self.tell("calm")

    def pass_time(self, chance, ms):
        self.now, self.seconds = self.now + ms, self.seconds + ms / 1000
        self.calm_down(chance)

    def jump(self, ms):
        self.now, self.seconds = self.now + ms, self.seconds + max(ms, 0) / 1000
        self.jumped_ms += abs(ms)

    # The end of a run

    def conclude(self, chance):
        for driver, call in self.calls():
            driver.end_call(call, Returned(1))
        self.jump(30 * DAY_MS)
        self.calm_down(chance)  # A report that has just failed begins its pause, which the time below then ends.
        for _ in range(100):
            self.pass_time(chance, 2000)
            if not any(process.callers for process in self.processes):
                break
        self.tell("ending")
        for process in self.processes:
            process.stop()
        for _ in range(3):
            self.pass_time(chance, 2000)
        assert not self.processes, "a worker does not stop"

        node = cell.testing.Node(store=self.store, now=self.now)
        handles = [node.cell(id) for id in self.ids]
        assert node.verify().ok, "replay differs from the live state"
        for _ in range(500):
            node.advance(10_000)
            if not sum(map(follow_next, handles)):
                break
        else:
            raise AssertionError("following `next` does not bring the cells to rest")
        self.tell("at rest", handles)
        assert node.verify().ok


def follow_next(handle):
    """Do what the view says moves the cell on. It returns False if the cell is at rest."""
    view = handle.inspect()
    if view.next is None:
        assert (view.status, view.queued) == ("idle", 0), "a cell that is not at rest names no way forward"
        return False
    _, command, _, *words = view.next.split()
    if command == "submit":
        return True  # Every `receive` here has a deadline, so time will move it on.
    with suppress(cell.Faulted, cell.Denied, cell.Limit, cell.Conflict):
        getattr(handle, command)(*([] if command == "run" else words))
    return True
