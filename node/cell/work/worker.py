"""A worker: it asks the holder for work, runs adapters, reports their results, and keeps its lease alive."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from cell.core.board import ALARM
from cell.core.request import DEFAULT_TENANT, Follow, Link, Reply, Request
from cell.log import log
from cell.work.adapters import Adapter, Effect, Failed, Unsure
from cell.work.runner import Runner, is_serving
from cell_engine import checks
from cell_engine.effects import Taker
from cell_engine.leases import LEASE_MS, Lease
from cell_engine.state import READY
from cell_model import plain
from cell_model.errors import Busy, Error, Invalid, Limit, NotFound

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

RENEWAL_SECONDS = LEASE_MS / 4000
STOCK_THREADS = 4
POLL_SECONDS = 1.0
REPORTS = {"outcome": "outcomes", "fail_and_run": "failures", "doubt": "unknown"}
REASON_LENGTH = checks.REASON_BYTES // 8


class Worker:
    """It serves the stock acts, and those of its adapters for one tenant's cells, or with none named for everyone's.

    With an adapter, or with `runs_cells`, it also runs the cells that are `ready`.
    """

    def __init__(
        self,
        link: Link,
        tenant: str | None,
        adapters: dict[str, Adapter],
        runs_cells: bool = False,
        loop: "AbstractEventLoop | None" = None,
    ) -> None:
        self.link, self.tenant, self.adapters = link, tenant, adapters
        self.acts = {act: (given.attempts, round(given.backoff * 1000)) for act, given in adapters.items()}
        self.wanted = [*adapters, READY] if adapters or runs_cells else []
        self.name = f"worker-{os.getpid()}-{os.urandom(6).hex()}"
        self._takers = [[Taker(Lease(self.name, holds), self.acts, room) for room in (0, 1)] for holds in (False, True)]
        self._runner = Runner(partial(self._report, take_more=False), loop)
        self.stopping = threading.Event()
        self.failure: Error | None = None
        self.reported = dict.fromkeys([*REPORTS.values(), "faults"], 0)
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self._jobs = self._started = 0
        self._effects: set[str] = set()  # the attempts under way
        self._leased = False
        self._threads: list[threading.Thread] = []

    # Asking for work

    def start(self, concurrency: int) -> None:
        loops: list[Callable[[], None]] = [lambda: self._dispatch([ALARM], STOCK_THREADS, self.tend)]
        if self.wanted:
            loops.append(lambda: self._dispatch(self.wanted, concurrency, self.visit))
        self._threads = [threading.Thread(target=loop, name="cell-worker", daemon=True) for loop in loops]
        for thread in self._threads:
            thread.start()
        if self.adapters:
            threading.Thread(target=self._keep_lease, name="cell-lease", daemon=True).start()

    def _dispatch(self, acts: list[str], concurrency: int, job: Callable[[str, str], None]) -> None:
        room = threading.Semaphore(concurrency)
        with ThreadPoolExecutor(concurrency, "cell-job") as pool:
            while room.acquire() and not self.stopping.is_set():
                free = 1 + sum(room.acquire(blocking=False) for _ in range(min(concurrency, 64) - 1))
                found = self._offers(acts, free)
                for tenant, cell in found:
                    self._count(1)
                    try:
                        pool.submit(self._do, job, tenant, cell, room)
                    except RuntimeError:  # the interpreter is exiting, and the node was never closed
                        return
                if free > len(found):
                    room.release(free - len(found))

    def _offers(self, acts: list[str], most: int) -> list[tuple[str, str]]:
        try:
            return self.ask("offers", acts=acts, most=most, seconds=POLL_SECONDS, asker=self.name)["offers"]  # type: ignore[no-any-return]
        except Error as error:
            if not self.stopping.is_set():
                if not isinstance(error, Busy):
                    self.failure = error
                log().error("cannot ask for work: %s", error)
            self.stopping.wait(POLL_SECONDS)
            return []

    def _do(self, job: Callable[[str, str], None], tenant: str, cell: str, room: threading.Semaphore) -> None:
        try:
            job(tenant, cell)
        except NotFound:
            pass  # purged since it was offered
        except Exception as error:
            log().error("work on cell %s stopped: %s", cell, error, exc_info=not isinstance(error, Error))
        finally:
            self._count(-1)
            room.release()

    def _count(self, jobs: int) -> None:
        with self._lock:
            self._jobs += jobs
            self._started += jobs > 0

    def ask(self, command: str, **arguments: Any) -> Reply:
        return self.link.call(
            Request(
                command, self.tenant or DEFAULT_TENANT, os.urandom(16).hex(), None, arguments, everyone=not self.tenant
            )
        )

    def is_idle(self) -> bool:
        started = self._started
        return not self._jobs and self.ask("idle", acts=self.acts)["idle"] and started == self._started

    # Doing it

    def taker(self) -> Taker:
        self._leased = True
        return self._takers[self.link.holds_store][not self.stopping.is_set()]

    def tend(self, tenant: str, cell: str) -> None:
        self.link.call(Request("tend", tenant, os.urandom(16).hex(), cell, {}))

    def visit(self, tenant: str, cell: str) -> None:
        self.see_through(tenant, self.link.call(Request("claim", tenant, os.urandom(16).hex(), cell, {}, self.taker())))

    def see_through(self, tenant: str, reply: Reply, follow: Follow | None = None) -> Reply:
        while True:
            if faults := reply.get("faults"):
                log().warning("cell %s faulted; `cell history` says why", reply["cell"])
                with self._lock:
                    self.reported["faults"] += faults
            if "effects" not in reply:
                return reply
            reply = self._perform(tenant, reply, follow)

    def wait(self, request: Request) -> Reply:
        """For what this worker's threads do meanwhile. One without threads must do it here."""
        return self.link.call(request)

    is_serving = staticmethod(is_serving)

    def _perform(self, tenant: str, reply: Reply, follow: Follow | None) -> Reply:
        """Run the effect that a reply took, and report it. The answer may have taken the next."""
        ((operation, attempt, act, arguments, event, number),) = reply["effects"]
        effect = Effect(None, operation, attempt, reply["cell"], act, tenant, event, number)

        def run() -> Any:  # reading a large argument can fail too
            return self._runner.run(self.adapters[act], Effect(plain(arguments), *effect[1:]))

        self._effects.add(attempt)
        try:
            return self._report(effect, run, follow)
        finally:
            self._effects.discard(attempt)

    def _report(
        self, effect: Effect, run: Callable[[], Any], follow: Follow | None = None, take_more: bool = True
    ) -> Reply:
        def tell(command: str, more: bool = take_more, **result: Any) -> Reply:
            arguments = {"operation": effect.operation, "attempt": effect.attempt, **result}
            taker = self.taker() if more else self.taker()._replace(room=0)
            request = Request(command, effect.tenant, os.urandom(16).hex(), effect.cell, arguments, taker, follow)
            while True:
                try:
                    reply = self.link.call(request)
                    with self._lock:
                        self.reported[REPORTS[command]] += 1
                    return reply
                except Busy:  # the result exists nowhere else, so keep it until a holder has it
                    log().warning("still holding the result of operation %s", effect.operation)
                    time.sleep(POLL_SECONDS)

        try:
            value = run()
        except Failed as failure:
            return tell("fail_and_run", reason=_recordable(failure))
        except BaseException as error:
            # An error's text may quote a secret, and history is for good: only the log gets it.
            reason = _recordable(error) if isinstance(error, Unsure) else f"the adapter raised {type(error).__name__}"
            interrupted = isinstance(error, KeyboardInterrupt)
            log().error(_UNKNOWN, effect.act, effect.operation, reason, exc_info=not isinstance(error, Unsure))
            reply = tell("doubt", take_more and not interrupted, reason=reason)
            if interrupted:
                raise
            return reply
        try:
            return tell("outcome", value=value)
        except (Invalid, Limit) as error:
            log().error(_UNKNOWN, effect.act, effect.operation, error)
            return tell("doubt", reason="the adapter returned a value that is no noun, or is past a limit")

    # Its lease

    def _keep_lease(self) -> None:
        while not self._stopped.wait(RENEWAL_SECONDS):
            if self._effects:
                self._renew(True)

    def _renew(self, alive: bool) -> None:
        try:
            self.ask("renew", lease=Lease(self.name, self.link.holds_store), alive=alive)
        except Error as error:
            log().warning("cannot renew the lease: %s", error)

    def stop(self) -> None:
        """Take nothing new, and wait until the effects under way have been reported."""
        self.stopping.set()
        while any(thread.is_alive() for thread in self._threads):
            try:
                self.ask("recall", asker=self.name)
            except Error:
                self._stopped.wait(0.01)
            for thread in self._threads:
                thread.join(0.05)
        while self._effects:  # those that callers run on their own threads
            time.sleep(0.005)
        self._stopped.set()
        if self._leased and not self.failure:
            self._renew(False)
        self._runner.close()


_UNKNOWN = "the outcome of `%s` (operation %s) is unknown: %s"


def _recordable(error: Exception) -> str:
    return str(error)[:REASON_LENGTH].encode(errors="backslashreplace").decode()
