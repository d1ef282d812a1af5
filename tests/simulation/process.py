"""A user's process: the real session and worker, joined to one of the world's nodes by an unreliable link."""

from contextlib import nullcontext

import cell
from cell.client.handle import CellMethods
from cell.client.session import Session
from cell.link import Link
from cell.python.runner import Runner
from cell.worker.worker import Worker
from cell_engine.replies import Perform
from simulation.driver import Driver
from simulation.registry import ACTS

CONCURRENCY = 2
APP = cell.App()  # A feature adds its Python programs to it.


class Handle(CellMethods):
    """Each method returns its flow, for the driver to run."""

    def __init__(self, session, id):
        self._session, self._cell = session, id

    def _drive(self, flow):
        return flow


def adapter_for(act, policy):
    """Its function is never called, since the moves say when and how each call ends."""
    made = cell.adapter(act, timeout=1, settle_after=(policy.settle_after_ms or 0) / 1000)(lambda effect: None)
    if policy.settle_after_ms is not None:
        made.lookup(lambda effect: None)
    return made._replace(options=policy)


class Process(Link):
    def __init__(self, world, node, name):
        self.world, self.node, self.name = world, node, name
        self.stop_began_at = None
        self.has_stopped = False
        adapters = {act: adapter_for(act, policy) for act, policy in ACTS.items()}
        self.session = Session(self)
        self.worker = self.session.worker = Worker(
            self, None, adapters, CONCURRENCY, clock=lambda: world.seconds, runner=Runner(APP)
        )
        self.worker.name = self.worker.performer.name = name  # Its own has the process id, which differs between runs.
        self.worker.poll_seconds = 0
        self.driver = Driver(self)
        self.driver.start(self.worker.start(), "loop")

    @property
    def is_stopping(self):
        return self.stop_began_at is not None

    @property
    def callers(self):
        return [task for task in self.driver.tasks if task.kind == "caller"]

    def holders_time(self):
        """Some processes run a round ahead of the step's report, as one that holds the store does."""
        return self.world.now if self.node == 0 else None

    def noting_outcome(self, effect, value):
        """The note is lost with a crash, as it is in a power cut."""
        return nullcontext(True)

    def handle(self, id):
        return Handle(self.session, id)

    def call(self, request, chance):
        """As the real links do, it sends a request again when the reply is lost, and in the end gives up."""
        world = self.world
        while True:
            reply = world.call(chance, self.node, request)
            if world.is_calm or request.command.polls or chance.random() > 0.08:
                if type(reply) is Perform:
                    world.tell("effect taken", self, reply.effect)
                return reply
            if chance.random() < 0.1:
                world.crash(chance)
            if chance.random() < 0.4:
                raise chance.choice([cell.Busy, cell.Storage])("the reply was lost")

    def stop(self):
        def stopping():
            self.stop_began_at = self.world.seconds
            yield from self.session.stop_worker()

        def stopped(_, error):
            assert error is None, f"stopping failed with {error!r}"
            self.has_stopped = True
            self.world.tell("worker stopped", self)

        if not self.is_stopping:
            self.driver.step(self.driver.start(stopping(), "spawned", stopped), None)
