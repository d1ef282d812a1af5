"""Memory on an asyncio node. Each call runs on a thread, since a search or a summary would hold up the loop."""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import cell
from cell import Row
from cell_agent.memory.entities import ENTITIES

TABLES = frozenset(entity.table for entity in ENTITIES.values())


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


class AsyncMemory(_Awaited):
    """What `Memory(node)` gives for a node of `cell.open_async`."""

    def __init__(self, node: "cell.AsyncNode", make: Callable[[cell.Node], Any]) -> None:
        super().__init__(self.blocking)
        self._node, self._make = node, make
        self._lock = threading.Lock()
        self._memory: Any = None
        for table in TABLES:
            setattr(self, table, AsyncTable(lambda table=table: getattr(self.blocking(), table)))  # type: ignore[misc]

    def blocking(self) -> Any:
        """The same memory, for code that runs on a thread."""
        with self._lock:
            if self._memory is None:
                borrowed = cell.open(self._node, tenant=self._node.tenant_id)
                weakref.finalize(self, borrowed.close)
                self._memory = self._make(borrowed)
            return self._memory
