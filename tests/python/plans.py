"""A workflow that carries out a generated plan, and the runs of it that test_replay.py compares."""

import asyncio
from contextlib import ExitStack
from itertools import count
from unittest.mock import patch

import cell
from cell.holder.cache import CellCache
from cell.python.rebuilding import replay_all
from cell.python.runner import Runner

LONGEST_MS = 2**40


def timed(plan, powers):
    """Give each timer a power of two of its own, so that no two are ever due at once and one order is the right one."""
    kind, *parts = plan
    if kind in ("sleep", "receive", "timeout"):
        return [kind, 2 ** next(powers) / 1000, *(timed(part, powers) for part in parts)]
    return [kind, *(timed(part, powers) for part in parts)]


def make_app(calls):
    app = cell.App()

    @app.step
    def work(name: str, noise: float) -> str:
        calls.append(name)
        if name.endswith("!"):
            raise cell.Failed(name)
        return name

    async def carry_out(plan, path):
        kind, *rest = plan
        parts = [(part, f"{path}.{index}") for index, part in enumerate(rest) if isinstance(part, list)]
        try:
            match kind:
                case "step" | "failing":
                    return await work(path + "!" * (kind == "failing"), cell.random())
                case "closure":
                    return await cell.run_step(path, lambda: calls.append(path) or path)
                case "sleep":
                    return await asyncio.sleep(rest[0], "slept")
                case "receive":
                    return await cell.receive(timeout=rest[0])
                case "timeout":
                    async with asyncio.timeout(rest[0]):
                        return await carry_out(*parts[0])
                case "sequence":
                    return [await carry_out(*part) for part in parts]
                case "gather":
                    return await asyncio.gather(*(carry_out(*part) for part in parts))
                case "group":
                    async with asyncio.TaskGroup() as group:
                        tasks = [group.create_task(carry_out(*part)) for part in parts]
                    return [task.result() for task in tasks]
                case "as completed":
                    return [
                        await each
                        for each in asyncio.as_completed([asyncio.ensure_future(carry_out(*part)) for part in parts])
                    ]
                case "race":
                    tasks = [asyncio.create_task(carry_out(*part)) for part in parts]
                    done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    for loser in losers:
                        loser.cancel()
                    return [task.result() for task in done]
                case "undoing":
                    try:
                        return await carry_out(*parts[0])
                    except asyncio.CancelledError:
                        await work(f"undo {path}", 0)
                        raise
        except (cell.Failed, TimeoutError) as error:
            return type(error).__name__

    @app.workflow
    async def planned(plan: list):
        return await carry_out(plan, "top")

    return app


def run(plan, moves, forgetful, bundle=None):
    """With `forgetful`, neither the coroutine nor the holder's copy of the cell survives a commit."""
    calls = []
    with ExitStack() as stack:
        if forgetful:
            stack.enter_context(patch.object(Runner, "_find", lambda *_: None))
            stack.enter_context(patch.object(CellCache, "put", lambda *_: None))
        node = cell.testing.Node(app=make_app(calls))
        handle = node.start("planned", "p", timed(plan, count(1)))
        for number, (move, power) in enumerate(moves):
            node.advance(2**power + (number == 0))
            if handle.inspect().ending is None:
                handle.cancel() if move == "cancel" else handle.submit(number)
        node.advance(LONGEST_MS)
        node.verify()
        view = handle.inspect()
        if bundle:
            node.export(bundle)
        return view.ending, view.state, calls


def replay(bundle):
    """Replay what another process recorded, and return the number of invocations."""
    node = cell.testing.Node()
    node.import_(bundle)
    return node._drive(replay_all(make_app([]), "local", node.cell("planned/p").id))
