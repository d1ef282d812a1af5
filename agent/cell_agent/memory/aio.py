"""Memory on an asyncio node. Each call runs on a thread, since a search or a summary would hold up the loop."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import cell
from cell import Row
from cell_agent.memory.entities import ENTITIES

TABLES = frozenset(entity.table for entity in ENTITIES.values())


class _Blocking:
    """An asyncio node or handle, for a thread to call. Each command runs on the node's own loop."""

    def __init__(self, target: object, loop: asyncio.AbstractEventLoop) -> None:
        self._target, self._loop = target, loop

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)

        async def command(*arguments: Any, **options: Any) -> Any:
            answer = await member(*arguments, **options)
            return _Blocking(answer, self._loop) if isinstance(answer, cell.AsyncHandle) else answer

        def wait(*arguments: Any, **options: Any) -> Any:
            return asyncio.run_coroutine_threadsafe(command(*arguments, **options), self._loop).result()

        return wait if inspect.ismethod(member) else member


class _Awaited:
    """Has the methods of what `find` gives, each to be awaited."""

    def __init__(self, find: Callable[[], Any]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        if name.startswith("_"):
            raise AttributeError(name)

        async def method(*arguments: Any, **options: Any) -> Any:
            return await asyncio.to_thread(lambda: getattr(self._find(), name)(*arguments, **options))

        return method


class AsyncTable(_Awaited):
    async def __aiter__(self) -> AsyncIterator[Row]:
        for row in await asyncio.to_thread(lambda: [*self._find()]):
            yield row


class OnThreads(_Awaited):
    """Has the methods of what `make` would give for a blocking node, each to be awaited."""

    def __init__(self, node: "cell.AsyncNode", make: Callable[[Any], Any]) -> None:
        super().__init__(self.blocking)
        try:
            self._node, self._make = _Blocking(node, asyncio.get_running_loop()), make
        except RuntimeError:
            raise cell.Invalid("with an asyncio node, make this on that node's event loop") from None
        self._lock = threading.Lock()
        self._made: Any = None

    def blocking(self) -> Any:
        """Return the same object, for code that runs on a thread."""
        with self._lock:
            if self._made is None:
                self._made = self._make(self._node)
            return self._made


class AsyncMemory(OnThreads):
    """What `Memory(node)` gives for a node of `cell.open_async`."""

    def __getattr__(self, name: str) -> Any:
        return AsyncTable(lambda: getattr(self.blocking(), name)) if name in TABLES else super().__getattr__(name)
