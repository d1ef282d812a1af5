"""What Python programs cost at scale: waiting workflows, an actor's long life, and resuming a long workflow."""

import argparse
import asyncio
import resource
import tempfile
import time
from dataclasses import dataclass

import cell

TIMED_CALLS = 5000

app = cell.App()


@app.step
async def following(number: int) -> int:
    return number + 1


@app.workflow
async def waits(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await following(number)
    await cell.receive()
    return number


@app.actor
@dataclass
class Counter:
    count: int = 0

    async def add(self) -> int:
        self.count += 1
        return self.count


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


async def until_receiving(node: cell.AsyncNode, count: int) -> None:
    while (await node.status()).raw["statuses"].get("receiving", 0) < count:
        await asyncio.sleep(0.05)


async def waiting_workflows(store: str, count: int) -> None:
    async with cell.open_async(store, app=app) as node:
        for first in range(0, count, 100):
            await asyncio.gather(*(node.start(waits, key, 0) for key in range(first, min(first + 100, count))))
        await until_receiving(node, count)
    print(f"{count:,} waiting workflows: {peak_megabytes()} MB at most, with the store in the same process")


async def actor_calls(store: str, count: int) -> None:
    """The old actor and a new one are timed in turns, since a machine's speed drifts while the old one is made."""
    seconds = {"old": 0.0, "new": 0.0}
    async with cell.open_async(store, app=app) as node:
        for _ in range(count):
            await node.actor(Counter, "old").add()
        for calls in range(1, TIMED_CALLS + 1):
            for key, earlier_calls in (("old", count), ("new", 0)):
                started = time.process_time()
                assert await node.actor(Counter, key).add() == earlier_calls + calls
                seconds[key] += time.process_time() - started
    old, new = (total / TIMED_CALLS * 1e6 for total in seconds.values())
    print(f"a call of an actor: {old:.0f} µs of CPU after {count:,} calls, and {new:.0f} µs for a new one")


async def resuming(store: str, steps: int) -> None:
    async with cell.open_async(store, app=app) as node:
        await node.start(waits, "long", steps)
        await until_receiving(node, 1)
    async with cell.open_async(store, app=app) as node:
        run, started = await node.workflow(waits, "long"), time.process_time()
        await run.submit("go")
        assert await run.result() == steps
    print(f"resuming after {steps:,} steps: {time.process_time() - started:.2f} s of CPU")


MEASUREMENTS = {"waiting": (waiting_workflows, 100_000), "actor": (actor_calls, 1_000_000), "resume": (resuming, 5000)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=MEASUREMENTS)
    parser.add_argument("size", type=int, nargs="?")
    given = parser.parse_args()
    measure, usual_size = MEASUREMENTS[given.what]
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(measure(f"{directory}/store", given.size or usual_size))
