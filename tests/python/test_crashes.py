"""A program's own code kills its process, or asks it to exit."""

import signal
import subprocess
from pathlib import Path

import pytest

import cell
from support import eventually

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
FRAGILE = """
import dataclasses, os, signal
import cell

app = cell.App()

@app.actor
@dataclasses.dataclass
class Fragile:
    total: int = 0

    def count(self, dies: bool) -> None:
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        self.total += 1
"""
WITHOUT_ROOM = """
import resource, sys
import cell

resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
with cell.open(sys.argv[1]) as node:
    print(node.cell("order/1").inspect().status)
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


def test_a_noted_outcome_waits_while_the_store_cannot_be_written(sh):
    crash(sh, "threads", [1])
    reader = sh.python(WITHOUT_ROOM, stdout=subprocess.PIPE)
    assert reader.stdout.read().strip() == "unknown-outcome"
    sh("work", sh.write("shop.py", APP), "--until-idle")
    assert sh("inspect", "order/1")["ending"] == "done"


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_code_that_asks_to_exit_has_a_bug_and_its_worker_goes_on(tmp_path, error):
    app = cell.App()

    @app.workflow
    async def order(exits: bool) -> str:
        if exits:
            raise error
        return "shipped"

    with cell.open(tmp_path / "store", app=app) as node:
        run = node.start(order, "1", True)
        eventually(lambda: run.inspect().status == "stuck")
        assert error.__name__ in run.inspect().fault
        assert node.execute(order, "2", False) == "shipped"


def test_a_forced_cancel_frees_an_actor_from_an_event_whose_first_round_kills_its_worker(sh):
    sh("deploy", sh.write("fragile.py", FRAGILE))
    for dies in ("true", "false"):
        sh("submit", "Fragile/1", f'{{"method": "count", "arguments": {{"dies": {dies}}}}}')
    assert sh.start("work", "fragile.py", "--until-idle").wait() == -signal.SIGKILL
    assert len(sh("cancel", "Fragile/1", "--force")["cancelled"]) == 1
    sh("work", "fragile.py", "--until-idle")
    assert sh("inspect", "Fragile/1")["state"] == {"total": 1}
