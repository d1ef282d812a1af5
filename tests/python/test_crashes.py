"""A workflow's own code kills its process, just after it has been told how a step ended."""

import signal
from pathlib import Path

import pytest

APP = """
import asyncio, os, signal, sys
import cell

app = cell.App()

def die_once():
    if not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)

@app.step
def charge(times: int) -> str:
    with open("charges", "a") as file:
        print(times, file=file)
    if not times:
        raise cell.Failed("declined")
    return "receipt!" * times

@app.workflow
async def order(sizes: list[int]) -> int:
    steps = [asyncio.ensure_future(charge(size)) for size in sizes]
    await asyncio.wait(steps)
    die_once()
    return sum(len(each) for each in await asyncio.gather(*steps, return_exceptions=True) if isinstance(each, str))

async def on_asyncio(sizes):
    async with cell.open_async(sys.argv[1], app=app) as node:
        return await node.execute(order, "1", sizes)

def on_threads(sizes):
    with cell.open(sys.argv[1], app=app) as node:
        return node.execute(order, "1", sizes)

if __name__ == "__main__":
    sizes = [*map(int, sys.argv[3:])]
    asyncio.run(on_asyncio(sizes)) if sys.argv[2] == "asyncio" else on_threads(sizes)
"""


def crash(sh, driver, sizes):
    assert sh.python(APP, driver, *sizes).wait() == -signal.SIGKILL


@pytest.mark.parametrize(
    ("driver", "sizes"),
    [("threads", [1]), ("asyncio", [1]), ("threads", [500]), ("threads", [0]), ("asyncio", [0]), ("threads", [1, 2])],
)
def test_a_step_whose_end_the_code_has_seen_is_not_in_doubt(sh, driver, sizes):
    crash(sh, driver, sizes)
    sh("work", sh.write("shop.py", APP), "--until-idle")
    view = sh("inspect", "order/1")
    assert (view["ending"], view["state"]) == ("done", len("receipt!") * sum(sizes))
    assert (sh.directory / "charges").read_text().split() == [*map(str, sizes)]
    assert sh("verify", "--app", "shop.py")["ok"]


def test_a_noted_outcome_stays_in_no_file_after_a_purge(sh):
    def is_in_a_file():
        return any(b"receipt!" in path.read_bytes() for path in Path(sh.store).rglob("*") if path.is_file())

    crash(sh, "threads", [1])
    assert is_in_a_file()
    sh("work", sh.write("shop.py", APP), "--until-idle")
    sh("purge", "order/1", "--yes")
    assert not is_in_a_file()
