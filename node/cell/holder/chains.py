"""Counting the messages of each chain, so that one which branches for ever comes to an end.

No single cell can see how wide a chain has grown, and a stored count would make all its deliveries contend for one row.
So the counts are kept in memory: each node, and each restart, may deliver up to the limit.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterable

from cell_engine.outbox import Message
from cell_model import limits

MOST_CHAINS = 10_000  # A chain that is still growing is always among the latest.


class ChainCounts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: OrderedDict[str, int] = OrderedDict()

    def add(self, delivered: Iterable[Message]) -> None:
        with self._lock:
            for message in delivered:
                if message.chain and message.hops > limits.UNCOUNTED_HOPS:
                    self._counts[message.chain] = self._counts.pop(message.chain, 0) + 1
            while len(self._counts) > MOST_CHAINS:
                self._counts.popitem(last=False)

    def spent(self, messages: Iterable[Message]) -> set[str]:
        """The chains of these messages that have come to the limit."""
        chains = {message.chain for message in messages if message.chain}
        with self._lock:
            return {chain for chain in chains if self._counts.get(chain, 0) >= limits.CHAIN_MESSAGES}
