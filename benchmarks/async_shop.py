"""The order in Python with a coroutine as its step, for an event loop: `cell.open_async` and `cell serve`."""

import cell

app = cell.App()


@app.step
async def increment(number: int) -> int:
    return number + 1


@app.workflow
async def order(number: int) -> int:
    return await increment(await increment(await increment(number)))
