"""The benchmarks' workflows in Python, for `cell.open` and `cell work`."""

import cell
from adapters import touch  # noqa: F401 - `commands.worker` learns through this adapter that the worker has started.
from harness import clock_us

app = cell.App()


@app.step
def increment(number: int) -> int:
    return number + 1


@app.step
def clock() -> int:
    return clock_us()


@app.workflow
async def order(number: int) -> int:
    return await increment(await increment(await increment(number)))


@app.workflow
async def waiter(_: None) -> list[int]:
    event = await cell.receive({"op": "wake"})
    return [event["number"], await clock()]
