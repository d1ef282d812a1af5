"""The real engine and node logic, with two nodes racing on a faulty store, and what must hold whatever happens.

Each move takes a seeded generator and nothing else, so a run can be repeated from its seeds.
"""

from collections import Counter
from contextlib import suppress

import cell
from cell.holder.holder import Holder
from cell.transport.decoding import all_commands
from cell_engine import keys
from cell_engine.commands.base import Request
from cell_engine.effects import RetryPolicy, Taker
from cell_engine.leases import Lease
from cell_engine.replies import Perform
from cell_model import digest
from simulation.faulty import FaultyStore, fail

NAMES = ("north", "south", "west")
GRANTS = ["emit", "host", "safe", "sleep", "send", "call"]
DEEDS = ("plain", "host", "safe", "ask", "all", "timed", "sleep", "send", "later", "doomed", "call", "long")
SOURCE = """
initial [];
let onward = {id: event.id + ">", deed: event.then, to: event.to, then: "plain"};
try {
    match event.deed {
        "host" => host(event.id),
        "safe" => host::safe(event.id),
        "ask" => host::ask(event.id),
        "all" => host.all([1, 2]),
        "timed" => host(event.id, {timeout: 500}),
        "sleep" => sleep(700),
        "send" => { send(event.to, onward); emit(1) },
        "later" => send(event.to, onward, {after: 900}),
        "doomed" => { send(event.to, onward); host(0) },
        "call" => call(event.to, onward),
        "long" => { for i in range(300) { } },
        _ => null,
    };
} catch reason { }
if event.deed == "doomed" { fail("doomed") }
push(~mem, event.id)
"""
FIRST_SLICE_STEPS = 400  # so that reservations and split drains happen all the time
ACTS = {"host": RetryPolicy(1, 0), "ask": RetryPolicy(1, 0), "safe": RetryPolicy(3, 100)}


class World:
    def __init__(self):
        self.store, self.now = FaultyStore(), 1_700_000_000_000
        maker = cell.testing.Node(store=self.store, now=self.now)
        self.ids = [maker.create(SOURCE, allow=GRANTS, ask=["ask"], name=name).id for name in NAMES]
        self.restart()
        self.sent = []  # the arguments of each submit, to repeat it
        self.acknowledged = set()
        self.held = []  # effects whose result has not been acknowledged
        self.executions, self.asked_retries = Counter(), Counter()
        self.depth = 0

    def restart(self):
        self.nodes = [Holder(self.store, lambda: self.now, scheduler_threads=0) for _ in range(2)]
        for node in self.nodes:
            node.background.scheduler.start()

    # Asking, over an unreliable link

    def ask(self, chance, command, id, taker=None, /, **arguments):
        """The reply, or None if the command was refused or its sender gave up."""
        request = Request(all_commands()[command](**arguments), "local", chance.randbytes(16).hex(), id, taker=taker)
        node, applied = self.depth or chance.randrange(2), None
        while True:
            try:
                whole = self._amid_mischief(chance, node, lambda: self.nodes[node].call(request))
                reply = whole.answer or {}
                self._check_durable(reply)
                assert applied in (None, reply.get("cancelled")), "a request that was sent twice cancelled twice"
                if self.depth or chance.random() > 0.08:
                    if type(whole) is Perform:
                        self._execute(id, whole.effect.operation, whole.effect.attempt, whole.effect.act)
                    return whole
                applied = reply.get("cancelled") or None  # and the reply is lost
            except cell.Storage:
                if self.depth:
                    return None
            except cell.Corrupt:
                raise
            except cell.Error:
                return None
            if chance.random() < 0.5:
                self.crash(chance)
            if chance.random() < 0.2:
                return None

    def _amid_mischief(self, chance, node, work):
        def mischief(moment):
            roll = chance.random()
            if roll < 0.015:
                fail(moment)
            if roll < 0.1 and moment == "before commit" and node == 0:
                self.depth = 1  # the other node gets in between this one's decision and its commit
                try:
                    chance.choice(RIVAL_MOVES)(self, chance)
                finally:
                    self.depth = 0

        outer, self.store.mischief = self.store.mischief, mischief
        try:
            return work()
        finally:
            self.store.mischief = outer

    def _row(self, id, table, tail):
        return self.store.durable.get(keys.OWNED + b"local\0" + bytes.fromhex(id) + table + tail)

    def _check_durable(self, reply):
        if head := reply.get("head"):
            commit = self._row(reply["cell"], keys.COMMITS, keys.number(head["index"]))
            assert commit and digest(commit).hex() == head["commit"], "a reply showed a commit that is not durable"

    def _execute(self, id, operation, attempt, act):
        row = self._row(id, keys.OPERATIONS, bytes.fromhex(operation))
        assert row and bytes.fromhex(attempt) in row, "an effect was offered without a durable attempt"
        self.executions[operation] += 1
        unasked = ACTS[act].attempts + self.asked_retries[operation]
        assert self.executions[operation] <= unasked, "an effect was offered again unasked"
        self.held.append((id, {"operation": operation, "attempt": attempt}))

    def _taker(self, chance):
        return Taker(Lease(f"worker-{chance.randrange(3)}", False), ACTS, 1)

    def _waiting(self, chance, *statuses):
        id = chance.choice(self.ids)
        reply = self.ask(chance, "inspect", id)
        waits = [wait for wait in (reply.answer.pending if reply else []) if wait["status"] in statuses]
        return id, chance.choice(waits) if waits else None

    # The moves

    def submit(self, chance):
        if self.sent and chance.random() < 0.2:
            id, value, nonce = chance.choice(self.sent)
        else:
            id, name = chance.choice(self.ids), chance.randbytes(6).hex()
            value = {
                "id": name,
                "deed": chance.choice(DEEDS),
                "to": chance.choice((*NAMES, "nobody")),
                "then": chance.choice(DEEDS),
            }
            nonce = name if chance.random() < 0.7 else None
            self.sent += [(id, value, nonce)] if nonce else []
        queue_only, taker = chance.choice([(False, None), (False, self._taker(chance)), (True, None)])
        if self.ask(chance, "submit", id, taker, value=value, nonce=nonce, queue_only=queue_only):
            self.acknowledged.add(value["id"])

    def claim(self, chance):
        self.ask(chance, "claim", chance.choice(self.ids), self._taker(chance))

    def report(self, chance):
        if self.held:
            id, ids = self.held.pop(chance.randrange(len(self.held)))
            results = [("outcome", {"value": 1})] * 4 + [("fail", {"reason": "no"}), ("report_doubt", {"reason": "?"})]
            command, result = chance.choice(results)
            if chance.random() > 0.1:  # else the worker dies with it
                self.ask(chance, command, id, chance.choice([None, self._taker(chance)]), **ids, **result)

    def tend(self, chance):
        node = self.depth or chance.randrange(2)
        scheduler = self.nodes[node].background.scheduler
        scheduler.rewind()  # This stands for the notices that nodes send each other.
        for _ in range(chance.randint(1, 6)):
            self._amid_mischief(chance, node, scheduler.step)

    def take(self, chance):
        id, wait = self._waiting(chance, "awaiting-executor", "running", "unknown-outcome")
        reply = wait and self.ask(chance, "take", id, operation=wait["operation"], taker="operator")
        if reply and not reply.answer.refusal:
            self._execute(id, reply.answer.operation, reply.answer.attempt, reply.answer.act)

    def settle(self, chance):
        id, wait = self._waiting(chance, "running", "unknown-outcome")
        if wait:
            command, result = chance.choice([("outcome", {"value": 2}), ("fail", {"reason": "lost"}), ("retry", {})])
            self.asked_retries[wait["operation"]] += command == "retry"
            self.ask(chance, command, id, operation=wait["operation"], attempt=wait["attempt"], **result)

    def judge(self, chance):
        id, wait = self._waiting(chance, "awaiting-approval")
        if wait:
            command, words = chance.choice([("approve", {"by": "operator"}), ("deny", {"reason": None})])
            self.ask(chance, command, id, operation=wait["operation"], **words)

    def control(self, chance):
        act = chance.choice(GRANTS)
        commands = [
            *[("resume", {}), ("run", {}), ("cancel", {}), ("grant", {"act": act, "ask": False})] * 4,
            *[("pause", {"after_current": after}) for after in (False, True)],
            *[("dismiss", {}), ("revoke", {"act": act}), ("grant", {"act": act, "ask": True})],
            (
                "upgrade",
                {"source": SOURCE + " " * chance.randrange(2), "file": "v2", "migrate": chance.choice([None, "~mem"])},
            ),
            *[("retire", {})] * (chance.random() < 0.3),
        ]
        command, arguments = chance.choice(commands)
        self.ask(chance, command, chance.choice(self.ids), **arguments)

    def tick(self, chance):
        self.now += chance.choice([1, 100, 600, 2000, 11_000, -3000, 86_400_000, -86_400_000])

    def crash(self, chance):
        self.store.crash(chance)
        self.restart()

    # The end of a run

    def conclude(self):
        self.now += 30 * 86_400_000
        node = cell.testing.Node(store=self.store, now=self.now)
        handles = [node.cell(id) for id in self.ids]
        assert node.verify().ok, "replay differs from the live state"
        for _ in range(500):
            node.advance(10_000)
            if not sum(map(follow_next, handles)):
                break
        else:
            raise AssertionError("following `next` does not bring the cells to rest")
        self._check_histories(handles)
        assert node.verify().ok

    def _check_histories(self, handles):
        admitted, promised = Counter(), Counter()
        for handle in handles:
            records = [
                record for commit in handle.history(limit=4096, states=False).history for record in commit.records
            ]
            events = {record.id: record for record in records if record.kind == "event"}
            admitted.update(event.value["id"] for event in events.values())
            assert len(events) == sum(record.kind == "event" for record in records), "an event was admitted twice"
            completed = [events[record.event].value["id"] for record in records if record.kind == "result"]
            assert handle.inspect().state == completed, "the state is not one application of each completed event"
            sends = [record for record in records if record.kind == "send"]
            assert all(events[send.event].value["id"] in completed for send in sends), "a faulted invocation sent"
            ended = Counter(record.message for record in records if "message" in record)
            assert all(ended[send.id] == 1 for send in sends), "a message was not delivered, or was twice"
            lost = {record.message for record in records if record.kind == "failure" and "message" in record}
            retired = handle.inspect().lifecycle == "retired"
            promised.update(
                s.value["id"] for s in sends if s.id not in lost and not (retired and s.target == handle.inspect().name)
            )
        assert set(admitted.values()) <= {1}, "an event was admitted twice"
        assert self.acknowledged <= set(admitted), "an acknowledged event was lost"
        assert set(promised) <= set(admitted), "a delivered message never arrived"


def follow_next(handle):
    """Do what the view says moves the cell on. Gives False if it is at rest."""
    view = handle.inspect()
    if view.next is None:
        assert (view.status, view.queued) == ("idle", 0), "a cell that is not at rest names no way forward"
        return False
    _, command, _, *words = view.next.split()
    with suppress(cell.Faulted, cell.Denied, cell.Limit, cell.Conflict):
        getattr(handle, command)(*([] if command == "run" else words))
    return True


RIVAL_MOVES = [World.submit, World.claim, World.report, World.tend, World.control]
MOVES = [*RIVAL_MOVES, World.take, World.settle, World.judge, World.tick, World.crash]
WEIGHTS = [4, 4, 5, 5, 2, 1, 2, 2, 2, 0.3]
