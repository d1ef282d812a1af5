"""The private event loop of one invocation. It has no I/O and no clock, and runs only until it is idle."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

MOST_CALLBACKS = 1_000_000  # This bounds one run, so that a task which never waits cannot hold a worker for ever.
MOST_CLOSINGS = 100
SALT_SHIFT = 20  # The bits below the salt count up from 1, so a small set of tasks is in the order of their making.
MOST_CLOSING_CALLBACKS = 10_000

# These would reach the outside, and a replay would then do that again.
OUTSIDE_METHODS = (
    "call_soon_threadsafe", "getaddrinfo", "getnameinfo", "create_connection", "create_server",
    "create_unix_connection", "create_unix_server", "create_datagram_endpoint", "sock_connect", "sock_accept",
    "sock_recv", "sock_recv_into", "sock_sendall", "add_reader", "add_writer", "connect_read_pipe",
    "connect_write_pipe", "subprocess_exec", "subprocess_shell", "add_signal_handler",
)  # fmt: skip


class OutsideStep(RuntimeError):
    """A workflow's own code tried to reach the outside."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} cannot be used in a workflow or an actor, whose code runs again after a restart. "
            "Move it into a function that has `@app.step`, or give it to `cell.run_step`"
        )


class Dropped(BaseException):
    """Raised wherever code waits or asks for anything, once its worker has no more use for it."""


class InlineExecutor(Executor):
    """A library that sends plain functions to an executor can be given this, and the private loop calls them itself."""


class _Numbered:
    """A set of tasks iterates in the order of their hashes, which must therefore not be their addresses."""

    number: int

    def __hash__(self) -> int:
        return self.number


class _Future(_Numbered, asyncio.Future[T]):
    def __init__(self, loop: "PrivateLoop") -> None:
        self.number = loop.next_number()
        super().__init__(loop=loop)


class _Task(_Numbered, asyncio.Task[T]):
    def __init__(self, coroutine: Any, loop: "PrivateLoop", name: str | None, context: Context | None) -> None:
        self.number = loop.next_number()
        self.context = copy_context() if context is None else context
        name = name or f"task-{self.number % (1 << SALT_SHIFT)}"
        super().__init__(coroutine, loop=loop, name=name, context=self.context)


class PrivateLoop(asyncio.AbstractEventLoop):
    """A subclass says what a timer is."""

    def __init__(self, salt: int) -> None:
        """The `salt` must be the same on a replay, and should differ between loops.

        asyncio keeps all of a process's tasks in one set, where those with equal hashes are searched one by one.
        """
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: dict[_Task[Any], None] = {}  # Those that are not done, in order.
        self._numbers = salt << SALT_SHIFT
        self._closed = False
        self._failure: BaseException | None = None
        self.seconds = 0.0  # The time of the round, since the invocation began.

    def run_until_idle(self, first: Callable[[], object]) -> None:
        """Call `first`, and then all that it makes ready. An error in a callback is raised."""
        outside = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            first()
            for _ in range(MOST_CALLBACKS):
                if self._failure:
                    raise self._failure
                if not self._ready:
                    return
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
            raise RuntimeError("the code keeps running and never waits for anything; wait with `asyncio.sleep`")
        finally:
            asyncio._set_running_loop(outside)

    def close(self) -> None:
        """Unwind the coroutines now, or the garbage collector could run their `finally` blocks in another's loop."""
        self._closed = True
        outside = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            for _ in range(MOST_CLOSINGS):  # A `finally` block may wait again.
                self._run_ready(MOST_CLOSING_CALLBACKS)
                if not self._drop_waits():
                    break
            for task in list(self._tasks):  # These wait for each other, or for a future that is not this loop's.
                task.context.run(_unwind, task.get_coro())
        finally:
            asyncio._set_running_loop(outside)
            self._tasks.clear()
            self._ready.clear()

    def _drop_waits(self) -> bool:
        """Raise `Dropped` where tasks wait, and return whether any did.

        Closing their coroutines would break the async generators and cancel scopes within them, and cancelling them
        would run the handlers of a cancel that never came.
        """
        waits = [task._fut_waiter for task in self._tasks]  # type: ignore[attr-defined]
        futures = dict.fromkeys(wait for wait in waits if isinstance(wait, _Future) and not wait.done())
        for future in futures:
            future.set_exception(Dropped())
        return bool(futures)

    def _run_ready(self, most: int) -> None:
        for _ in range(most):
            if not self._ready:
                return
            if not (handle := self._ready.popleft()).cancelled():
                handle._run()

    def next_number(self) -> int:
        self._numbers += 1
        return self._numbers

    # What asyncio asks of a loop

    def call_soon(self, callback: Any, *arguments: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, arguments, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *arguments: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return self.call_at(self.seconds + delay, callback, *arguments, context=context)

    def make_ready(self, handle: asyncio.Handle) -> None:
        self._ready.append(handle)

    def create_future(self) -> asyncio.Future[Any]:
        return _Future(self)

    def create_task(self, coro: Any, *, name: str | None = None, context: Any = None, **_: Any) -> asyncio.Task[Any]:
        task: _Task[Any] = _Task(coro, self, name, context)
        self._tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: _Task[Any]) -> None:
        self._tasks.pop(task, None)

    def run_in_executor(self, executor: Any, function: Any, *arguments: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        if not isinstance(executor, InlineExecutor):
            raise OutsideStep("a thread (`run_in_executor`)")
        future = self.create_future()
        future.set_result(function(*arguments))
        return future

    def time(self) -> float:
        return self.seconds

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return self._closed

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only a callback's error counts. The garbage collector reports the others, at times that no replay repeats."""
        if "handle" in context and not self._closed:
            self._failure = context["exception"]


def _refuse(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise OutsideStep(f"a socket, a thread or a process (`{name}`)")

    return refuse


for _name in OUTSIDE_METHODS:
    setattr(PrivateLoop, _name, _refuse(_name))


def _unwind(coroutine: Coroutine[Any, Any, Any] | Any) -> None:
    """A coroutine that awaits in a `finally` block does not end at the first try."""
    for _ in range(MOST_CLOSINGS):
        if getattr(coroutine, "cr_frame", None) is None:
            return
        with suppress(BaseException):
            coroutine.close()
