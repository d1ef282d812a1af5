"""Holding back Ctrl-C, and the like, while the main thread is inside cell.

Python raises a signal handler's exception between any two instructions. In the middle of a commit or a sync, that
would leave a lock taken or the journal's end unknown, and every process that uses the store would suffer. So for the
length of a command the handlers are wrapped, and a signal is delivered at the next safe point. A command that does
not reach one within `GRACE_SECONDS` is waiting for something, and is interrupted where it stands.
"""

import _signal  # type: ignore[import-not-found]  # `signal` makes enums of its results, which takes 25 times as long.
import _thread
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, Self, TypeVar

SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGALRM)
GRACE_SECONDS = 0.5

T = TypeVar("T")
Handler = Callable[[int, FrameType | None], Any]


class Interrupts:
    """A context in which signals are held back. On any thread but the main one, which gets none, it does nothing."""

    __slots__ = ("_handlers", "_held", "allowed")

    def __init__(self) -> None:
        self._handlers: dict[int, Handler] = {}
        self._held: list[int] = []
        self.allowed = False  # While this is set, a signal is delivered at once.

    def __enter__(self) -> Self:
        if _thread.get_ident() == threading.main_thread().ident:
            for number in SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
                    _signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self.allowed = True  # If a signal cuts this method short, a wrapper that is left in place only passes on.
        for number, handler in self._handlers.items():
            if _signal.getsignal(number) == self._handle:  # An adapter may have set a handler of its own.
                _signal.signal(number, handler)
        self.deliver()

    def allow(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that a signal may cut short."""
        try:
            self.allowed = True
            return function(*arguments)
        finally:
            self.allowed = False

    def deliver(self) -> None:
        """Call the handlers of the signals that were held back. They may raise."""
        while self._held:
            try:
                number = self._held.pop()
            except IndexError:  # `_insist` has just taken it.
                return
            self._pass_on(number, None)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        self._handlers[number](number, frame)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.allowed:
            self._pass_on(number, frame)
        elif number not in self._held:
            self._held.append(number)
            _thread.start_new_thread(self._insist, (number, _thread.get_ident()))

    def _insist(self, number: int, main_thread: int) -> None:
        time.sleep(GRACE_SECONDS)
        with suppress(ValueError):  # It has been delivered.
            self._held.remove(number)
            self.allowed = True
            _signal.pthread_kill(main_thread, number)


def is_interruption(error: BaseException) -> bool:
    return isinstance(error, KeyboardInterrupt) or is_from_signal(error)


def is_from_signal(error: BaseException) -> bool:
    """Whether a signal's handler raised the error, rather than the code that it then passed through."""
    handlers = {getattr(_signal.getsignal(number), "__code__", None) for number in SIGNALS}
    handlers.add(Interrupts._pass_on.__code__)
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code not in handlers:
        trace = trace.tb_next
    # Python's own handler of Ctrl-C is written in C, so it leaves no frame.
    is_default = _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
    return trace is not None or (is_default and isinstance(error, KeyboardInterrupt))
