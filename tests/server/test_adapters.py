"""Retries, lookups and limits for workers that come through a server."""

import time

import cell
from support import TOOL, eventually


def test_remote_workers_retry_look_up_and_share_a_limit(served, user):
    running, most, tried = [], [], {}

    @cell.adapter("host", concurrency=1, settle_after=0, backoff=0.01)
    def charge(effect):
        running.append(effect)
        most.append(len(running))
        time.sleep(0.01)
        running.remove(effect)
        tried[effect.operation] = tried.get(effect.operation, 0) + 1
        raise cell.Retry("down") if tried[effect.operation] == 1 else cell.Unsure("no answer")

    charge.lookup(lambda effect: 1)
    with (
        cell.open(served.url, key=user.key, adapters=[charge]) as node,
        cell.open(served.url, key=user.key, adapters=[charge]),
    ):
        tools = [node.create(TOOL, allow=["host"]) for _ in range(4)]
        for tool in tools:
            tool.submit(0, wait=0)
        eventually(lambda: all(tool.inspect().state == 1 for tool in tools))
    assert (max(most), [*tried.values()]) == (1, [2] * 4)
