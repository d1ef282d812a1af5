"""Python code that calls, starts and hears from other cells. The testing node replays it at every step."""

import time
from dataclasses import dataclass, field

import pytest

import cell

app = cell.App()


@dataclass
class Signed:
    by: str
    witness: str = ""


@app.actor
@dataclass
class Seats:
    held: list[str] = field(default_factory=list)

    async def hold(self, who: str, note: str = "") -> int:
        self.held.append(who)
        return len(self.held)


@app.workflow
async def tell_everyone(note: str) -> int:
    count = await cell.actor(Seats, "hall").hold("ann", note)
    cell.send("log/sent", Signed("ann", note))
    await cell.call("log/called", Signed("ann", note))
    await cell.receive(Signed)
    return count


@pytest.fixture
def node():
    node = cell.testing.Node(app=app)
    node.deploy("event.by", "log")
    return node


@pytest.mark.parametrize("size", [1, 100_000])
def test_actor_calls_and_typed_events_survive_a_restart(tmp_path, size):
    with cell.open(tmp_path / "s", app=app) as node:
        node.deploy("event.by", "log")
        run = node.start(tell_everyone, "1", "x" * size)
        while run.inspect().status not in ("receiving", "stuck"):
            time.sleep(0.01)
    with cell.open(tmp_path / "s", app=app) as node:
        run = node.workflow(tell_everyone, "1")
        run.submit(Signed("ann"))
        assert run.result(10) == 1
        assert node.verify(app=app).ok
        assert node.cell("log/called").inspect().state == "ann"
