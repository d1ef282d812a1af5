"""The one scheduler, which fires timers, delivers messages, runs backlogs and purges what is past its time.

Work goes in *slices*, each of them one bounded turn on one cell. A job does one slice and then goes to the back of
its queue, so cells take turns. A slice never waits for a cell's lock: its job is set aside, and comes back when the
lock is its own. Long runs have a queue and threads of their own, so however many cells compute, timers still fire.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from cell.holder.chains import ChainCounts
from cell.holder.fault_log import FaultLog
from cell.holder.jobs import Slice, Steps, deliver
from cell.holder.retention import Retention
from cell.holder.timers import TIMERS_AT_ONCE, Timers
from cell.holder.turns import Patience, Turns, WouldWait
from cell.log import log
from cell_engine import keys
from cell_engine.commands.base import Request
from cell_engine.commands.running import Pace
from cell_engine.commands.upkeep import Fired, FireTimers, RunBacklog
from cell_engine.port import Notice, Store
from cell_model.errors import Error, NotFound

LONG_THREADS = 4
LOOK_AGAIN_MS = 250  # This is how soon a full inbox, or an attempt that is still running, is looked at again.
AFTER_ERROR_MS = 1000
LONGEST_SLEEP_SECONDS = 1.0  # The clock may jump, so a far timer is not slept for in one go.
# Whoever reads what a slice did syncs it first, so the scheduler need only keep the unsynced part small.
SYNC_SECONDS = 0.05
SLICES_BETWEEN_SYNCS = 512


class Kind(Enum):
    TIMERS = auto()
    MESSAGES = auto()
    BACKLOG = auto()


@dataclass(slots=True, eq=False)
class Job:
    kind: Kind
    address: bytes
    steps: Steps
    slice: Slice
    is_long: bool
    has_lock: bool = False
    asked_again: bool = False  # More such work came up while the job was under way.


class Scheduler:
    def __init__(self, store: Store, clock: Callable[[], int], turns: Turns, quick_threads: int) -> None:
        """With no `quick_threads` it starts no thread at all, and does only what `step` is called for."""
        self._store, self._clock, self._turns, self._quick_threads = store, clock, turns, quick_threads
        self._lock = threading.Condition()
        self._timers = Timers(store)
        self._retention = Retention(store, clock, turns.forget)
        self.faults = FaultLog()
        self.chains = ChainCounts()
        self._jobs: dict[tuple[Kind, bytes], Job] = {}
        self._quick: deque[Job] = deque()
        self._long: deque[Job] = deque()
        self._threads: set[threading.Thread] = set()
        self._long_threads = self._unsynced = 0
        self.started = self._closed = False

    # Learning of work

    def start(self) -> None:
        with self._lock:
            if not (self.started or self._closed):
                self.started = True
                for _ in range(self._quick_threads):
                    self._start_thread(self._serve_quick)

    def hear(self, notice: Notice) -> None:
        if notice.timers and self.started:
            with self._lock:
                now = self._clock()
                self._timers.note_time(now)
                if min(notice.timers) <= now:
                    self._add(Kind.TIMERS, notice.address)
                if later := [due for due in notice.timers if due > now]:
                    if min(later) < self._timers.next_due:
                        self._lock.notify()
                    self._timers.expect(min(later))

    def run_backlog(self, address: bytes) -> None:
        with self._lock:
            self._add(Kind.BACKLOG, address)

    def has_backlog(self, address: bytes) -> bool:
        return (Kind.BACKLOG, address) in self._jobs

    def adopt(self, address: bytes) -> bool:
        """Take on a ready cell that is busy with long runs, where a worker would only stand in line for its lock."""
        is_busy = self.started and (self.has_backlog(address) or address in self._turns.computing)
        if is_busy:
            self.run_backlog(address)
        return is_busy

    def rewind(self) -> None:
        """Rows came or went without a turn, so the index of timers must be read again."""
        with self._lock:
            self._timers.rewind()
            self._lock.notify()

    @property
    def next_due(self) -> int:
        return min(self._timers.next_due, self._retention.next_due)

    def has_work(self, scope: bytes) -> bool:
        """Whether anything is due or under way for the cells whose addresses begin with `scope`."""
        with self._lock:
            self._add_due()
            is_more_due = self._timers.next_due <= self._clock()  # The scope's may be among those not read yet.
            is_sweeping = bool(self._quick_threads) and self._retention.is_busy
            return is_more_due or is_sweeping or any(address.startswith(scope) for _, address in self._jobs)

    # The jobs

    def _fire_timers(self, address: bytes) -> Steps:
        fired: Fired = yield Slice(address, FireTimers())
        with self._lock:
            self._timers.note_time(fired.now)
            if fired.outbox.page:
                self._add(Kind.MESSAGES, address, deliver(address, fired.outbox, self.chains))
        return fired.look_again

    def _steps_of(self, kind: Kind, address: bytes) -> Steps:
        if kind is Kind.TIMERS:
            return (yield from self._fire_timers(address))
        if kind is Kind.MESSAGES:
            return (yield from deliver(address, None, self.chains))
        yield Slice(address, RunBacklog())  # If more is left after that, the job is asked for again.
        return False

    # The queues. Their callers hold the lock.

    def _add(self, kind: Kind, address: bytes, steps: Steps | None = None) -> None:
        if job := self._jobs.get((kind, address)):
            job.asked_again = True
        else:
            steps = steps or self._steps_of(kind, address)
            job = self._jobs[kind, address] = Job(kind, address, steps, next(steps), kind is Kind.BACKLOG)
            self._enqueue(job)

    def _add_due(self) -> None:
        if len(self._quick) < TIMERS_AT_ONCE:
            for address in dict.fromkeys(self._timers.take_due(self._clock())):
                self._add(Kind.TIMERS, address)

    def _enqueue(self, job: Job) -> None:
        queue = self._long if job.is_long else self._quick
        if job.has_lock or job.slice.urgent:  # Others may be waiting for a lock that it has.
            queue.appendleft(job)
        else:
            queue.append(job)
        if not job.is_long:
            self._lock.notify()
        elif self._quick_threads and self._long_threads < LONG_THREADS and not self._closed:
            self._long_threads += 1
            self._start_thread(self._serve_long)

    def _start_thread(self, serve: Callable[[], None]) -> None:
        self._threads = {thread for thread in self._threads if thread.is_alive()}
        thread = threading.Thread(target=serve, name="cell-scheduler", daemon=True)
        thread.start()
        self._threads.add(thread)

    # Doing slices

    def step(self) -> bool:
        """Do one slice on the caller's thread. It returns False if there was none to do."""
        with self._lock:
            self._add_due()
            job = queue.popleft() if (queue := self._quick or self._long) else None
        if job is None:
            return self._retention.step()
        self._do_slice(job)
        return True

    def _serve_quick(self) -> None:
        while not self._closed:
            try:
                self._start_sweep()
                job = self._next_quick()
                if job:
                    self._do_slice(job)
                if self._unsynced >= (SLICES_BETWEEN_SYNCS if job else 1):
                    self._unsynced = 0
                    self._store.sync()
            except Error as error:
                if not self._closed:
                    log().error("timers and messages cannot be served: %s", error)
                with self._lock:
                    self._lock.wait_for(lambda: self._closed, AFTER_ERROR_MS / 1000)

    def _start_sweep(self) -> None:
        if self._retention.claim():
            with self._lock:
                if not self._closed:
                    self._start_thread(self._retention.sweep)

    def _next_quick(self) -> Job | None:
        with self._lock:
            if not (self._quick and self._quick[0].has_lock):  # A store that fails must not leave that cell locked.
                self._add_due()
            if not (self._quick or self._closed):
                until_due = (self._timers.next_due - self._clock()) / 1000
                self._lock.wait(max(0.001, min(until_due, SYNC_SECONDS if self._unsynced else LONGEST_SLEEP_SECONDS)))
            return self._quick.popleft() if self._quick and not self._closed else None

    def _serve_long(self) -> None:
        while True:
            with self._lock:
                if self._closed or not self._long:
                    self._long_threads -= 1
                    return
                job = self._long.popleft()
            self._do_slice(job)

    def _do_slice(self, job: Job) -> None:
        address = job.slice.address
        if not (job.has_lock or self._turns.locks.try_acquire(address, partial(self._when_unlocked, job))):
            return
        try:
            try:
                resume = partial(job.steps.send, self._take_turn(job))
            finally:
                job.has_lock = False
                self._turns.locks.release(address)
        except WouldWait:
            with self._lock:
                job.is_long = True
                return self._enqueue(job)
        except Exception as error:
            resume = partial(job.steps.throw, error)
        self._go_on(job, resume)

    def _take_turn(self, job: Job) -> object:
        address, transition, _ = job.slice
        if job.kind is Kind.BACKLOG:
            pace = Pace.ONE_RUN
        elif self.has_backlog(address):
            pace = Pace.NONE  # To try a long event again for each message that comes would only waste the steps.
        else:
            pace = Pace.SHORT
        request = Request(transition, keys.tenant_of(address), os.urandom(16).hex())
        patience = Patience.ANYTHING if job.is_long else Patience.THE_STORE
        ready = self._turns.take(request, address, transition, pace, None, patience)
        self._unsynced += 1
        if ready.faults:
            self.faults.add(address, ready.faults)
        if ready.unfinished:
            self.run_backlog(address)
        assert ready.reply
        return ready.reply.answer

    def _when_unlocked(self, job: Job) -> bool:
        """A backlog does not take the lock, since it would hold it for as long as it then waits for a thread."""
        with self._lock:
            takes_lock = job.has_lock = job.kind is not Kind.BACKLOG and not self._closed
            self._enqueue(job)
        return takes_lock

    def _go_on(self, job: Job, resume: Callable[[], Slice]) -> None:
        look_again_ms = None
        try:
            job.slice = resume()
        except StopIteration as end:
            look_again_ms = LOOK_AGAIN_MS if end.value else None
        except NotFound:
            pass  # The cell has been purged.
        except Exception as error:
            id = job.address[-keys.ID_BYTES :].hex()
            log().error("work on cell %s stopped: %s", id, error, exc_info=not isinstance(error, Error))
            look_again_ms, job.asked_again = AFTER_ERROR_MS, False
        else:
            with self._lock:
                job.is_long = job.kind is Kind.BACKLOG
                return self._enqueue(job)
        with self._lock:
            del self._jobs[job.kind, job.address]
            if job.asked_again:
                self._add(job.kind, job.address)
            if look_again_ms:
                self._timers.put_off(job.address, self._clock() + look_again_ms)
                self._lock.notify()

    def close(self) -> None:
        """Wait for the slices under way. What is left stays in the store, for the next holder."""
        with self._lock:
            self._closed = True
            self._retention.close()
            self._lock.notify_all()
            holding = [job for queue in (self._quick, self._long) for job in queue if job.has_lock]
            self._quick, self._long = deque(), deque()
        for job in holding:
            self._turns.locks.release(job.slice.address)
        for thread in self._threads:
            thread.join()
