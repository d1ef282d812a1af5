"""The stories of an order, in rune and in Python, each told again and again with a SIGKILL at another moment.

    python orders.py DIRECTORY DEPLOYMENT STORY FIRST STRIDE

The moments are just before and just after each commit, and before and after each effect. From the moment FIRST on, a
process is killed at every STRIDEth, and a second one finishes the story. One line of JSON says how each telling ended.
"""

import asyncio
import json
import os
import signal
import sys
import traceback
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple

import cell
import cell.testing
from cell.stores.embedded.store import EmbeddedStore
from cell.stores.memory import MemoryStore

ACTS = ("reserve", "release", "ship", "refund")
ORDER = Path(__file__).resolve().parents[2] / "examples" / "order.rune"
TOO_LONG_MS = 31 * 60 * 1000


def in_rune(carry_out, **node_options):
    """A deployment gives a node with the program `order`, whose every act is `carry_out(act)`."""
    adapters = [cell.adapter(act)(lambda effect: carry_out(effect.act)) for act in ACTS]
    node = cell.testing.Node(adapters=adapters, **node_options)
    node.deploy(ORDER.read_text(), "order", allow=ACTS)
    return node


def in_python(carry_out, **node_options):
    app = cell.App()

    def step(act):
        return app.step(name=act)(lambda argument: carry_out(act))

    reserve, release, ship, refund = map(step, ACTS)

    @app.workflow
    async def order(event):
        reservation = await reserve(event["items"])
        payment = None
        try:
            cell.publish("awaiting payment")
            payment = (await cell.receive({"op": "paid"}, timeout=30 * 60))["payment"]
            return {"tracking": await ship({"order": cell.key(), "reservation": reservation})}
        except (TimeoutError, cell.Failed, asyncio.CancelledError):
            if payment:
                await refund(payment)
            await release(reservation)
            raise

    return cell.testing.Node(app=app, **node_options)


DEPLOYMENTS = {"rune": in_rune, "python": in_python}


class Story(NamedTuple):
    steps: str  # The methods of `Telling` that are called, in order.
    ending: str
    effects: str
    during: tuple[str, str] = ("", "")  # An act, and the steps that are taken while its effect is running.
    declined: str | None = None  # The act that fails.


STORIES = {
    "paid": Story("start pay pay", "done", "reserve ship"),
    "paid before it waits": Story("start", "done", "reserve ship", during=("reserve", "pay")),
    "paid twice early": Story("start", "done", "reserve ship", during=("reserve", "pay pay_again")),
    "paid twice": Story("start pay", "done", "reserve ship", during=("ship", "pay_again")),
    "paid in time and seen late": Story("start pause pay dawdle resume", "done", "reserve ship"),
    "too late": Story("start dawdle pay", "failed", "reserve release"),
    "too late while it undoes": Story("start dawdle look", "failed", "reserve release", during=("release", "pay")),
    "out of stock": Story("start", "failed", "", declined="reserve"),
    "declined": Story("start pay", "failed", "reserve refund release", declined="ship"),
    "cancelled before it reserves": Story("start_unserved cancel_unserved", "cancelled", ""),
    "cancelled while it reserves": Story("start", "cancelled", "reserve release", during=("reserve", "cancel")),
    "cancelled while it waits": Story("start cancel", "cancelled", "reserve release"),
    "cancelled with a payment queued": Story("start pause pay cancel resume", "cancelled", "reserve release"),
    "cancelled while it ships": Story(
        "start pay", "cancelled", "reserve ship refund release", during=("ship", "cancel")
    ),
    "cancelled while it undoes": Story(
        "start pay", "failed", "reserve refund release", during=("refund", "cancel"), declined="ship"
    ),
}


class Telling:
    """One process's part in a story. The witness, a file, is what the world outside the store remembers."""

    def __init__(self, deployment, story, store, witness, fatal_moment=None):
        self.deployment, self.story, self.store, self.witness = DEPLOYMENTS[deployment], STORIES[story], store, witness
        self.moments, self.fatal_moment = count(), fatal_moment
        self.commit, store.commit = store.commit, self.commit_or_die
        self.now = cell.testing.START + TOO_LONG_MS * ("dawdle" in self.witnessed("step"))
        self._node = None

    @property
    def node(self):
        self._node = self._node or self.deployment(self.carry_out, store=self.store, now=self.now)
        return self._node

    @property
    def order(self):
        return self.node.cell("order/1042")

    def note(self, kind, what):
        with self.witness.open("a") as file:
            file.write(f"{kind} {what}\n")

    def witnessed(self, wanted):
        lines = self.witness.read_text().splitlines() if self.witness.exists() else []
        return [what for kind, what in map(str.split, lines) if kind == wanted]

    # Dying

    def may_die(self, after_sync=False):
        if next(self.moments) == self.fatal_moment:
            if after_sync:
                self.store.sync()
            os.kill(os.getpid(), signal.SIGKILL)

    def commit_or_die(self, change):
        if not change.writes:
            return self.commit(change)
        self.may_die()
        self.commit(change)
        self.may_die(after_sync=True)

    def carry_out(self, act):
        self.may_die()
        if act == self.story.during[0]:
            for step in self.story.during[1].split():
                getattr(self, step)()
        if act == self.story.declined:
            raise cell.Failed("declined")
        self.note("effect", act)
        self.may_die()
        return act

    # The steps. Each can be taken again, as by a sender who got no answer.

    def start(self):
        self.node.start("order", "1042", {"items": ["lamp"]})

    def start_unserved(self):
        """A node with no adapters starts the order, and nobody takes its first operation."""
        unserved = cell.testing.Node(store=self.store)
        if not unserved.list():
            self.look()  # This deploys the program.
        unserved.start("order", "1042", {"items": ["lamp"]})

    def cancel_unserved(self):
        cell.testing.Node(store=self.store).cell("order/1042").cancel()

    def pay(self, payment="first"):
        with suppress(cell.Lifecycle):  # The order has ended, and the sender is told so.
            is_paused = "pause" in self.witnessed("step")
            view = self.order.submit({"op": "paid", "payment": payment}, nonce=payment, queue_only=is_paused)
            assert view.status in ("received", "queued") or view.duplicate, view
            self.note("accepted", view.event)

    def pay_again(self):
        self.pay("second")

    def dawdle(self):
        self.node.now += TOO_LONG_MS  # No timer fires until the next step.

    def look(self):
        self.node.advance(0)

    def pause(self):
        self.order.pause()

    def resume(self):
        with suppress(cell.Lifecycle):
            self.order.resume()

    def cancel(self):
        self.order.cancel()

    # The whole

    def settle_unknown_outcomes(self):
        """Do as an operator would, who asks the outside world what happened."""
        for row in cell.testing.Node(store=self.store, now=self.now).pending():
            if row.attempt and row.act in self.witnessed("effect"):
                self.order.outcome(row.operation, row.attempt, row.act)
            elif row.attempt:
                self.order.retry(row.operation, row.attempt)

    def tell(self):
        self.settle_unknown_outcomes()
        for step in self.story.steps.split()[len(self.witnessed("step")) :]:
            getattr(self, step)()
            self.note("step", step)
        self.look()
        records = [record for commit in self.order.history(limit=4096).history for record in commit.records]
        kinds = [record.kind for record in records if record.kind in ("cancel_request", "retry", "outcome")]
        return {
            "retried_after_cancel": ("cancel_request", "retry") in pairwise(kinds),
            "ending": self.order.inspect().ending,
            "effects": " ".join(self.witnessed("effect")),
            "accepted": sorted(set(self.witnessed("accepted"))),
            "received": [record.event for record in records if record.kind == "reception"],
            "faults": [[row.kind, row.event] for row in self.node.faults()],
            "verified": self.node.verify().ok,
        }


def tell_in_a_process(directory, deployment, story, fatal_moment):
    """Return whether the process lived to the end."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL), f"the telling in {directory} failed"
        return status == 0
    try:
        store = EmbeddedStore(str(directory / "store"), create=fatal_moment is not None)
        report = Telling(deployment, story, store, directory / "witness", fatal_moment).tell()
        print(json.dumps({"moment": directory.name, "killed": fatal_moment is None, **report}), flush=True)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(root, deployment, story, first, stride):
    Telling(deployment, story, MemoryStore(), Path(root) / "warm-up").tell()  # The forks then have nothing to import.
    for moment in count(int(first), int(stride)):
        directory = Path(root) / str(moment)
        (directory / "store").mkdir(parents=True)
        if tell_in_a_process(directory, deployment, story, moment):
            return
        tell_in_a_process(directory, deployment, story, None)


if __name__ == "__main__":
    main(*sys.argv[1:])
