"""Users' calls through the real client. Any may be cancelled, and every other is answered."""

from unittest.mock import patch

from cell.worker.waiters import Waiters
from simulation.registry import move, on, plant


@move(3)
def call_client(world, chance, deeds=None):
    """One to three callers in one process start on the same cell, so that they wait in line."""
    if not (processes := [process for process in world.processes if not process.is_stopping]):
        return
    process = chance.choice(processes)
    handle = process.handle(chance.choice(world.ids))
    for _ in range(chance.choice([1, 1, 1, 3])):
        wait, kind = chance.choice([None, None, None, 0, 3]), chance.random()
        if kind < 0.7:
            events = [world.new_event(chance, deeds)]
            flow = handle.submit(events[0], nonce=chance.choice([None, events[0]["id"]]), wait=wait)
        elif kind < 0.85:
            events = [world.new_event(chance, deeds) for _ in range(2)]
            flow = handle.submit_many(events, wait=wait)
        else:
            events, flow = [], handle.run(wait=wait)
        start_caller(world, process, flow, events)


def start_caller(world, process, flow, events=()):
    """Run a flow of the client. Once it is answered, its events count as acknowledged."""

    def answered(answer, error):
        if answer is not None or getattr(error, "view", None) is not None:
            world.seen["answered caller"] += 1
            world.acknowledged.update(event["id"] for event in events)

    process.driver.step(process.driver.start(flow, "caller", answered), None)


@move(12)
def step_flows(world, chance):
    for _ in range(chance.randint(1, 16)):
        if steppable := world.steppable():
            driver, task = chance.choice(steppable)
            driver.step(task, chance)


@move(1)
def cancel_caller(world, chance):
    if callers := [(process.driver, task) for process in world.processes for task in process.callers]:
        driver, task = chance.choice(callers)
        driver.cancel(task)
        world.seen["cancel"] += 1


@on("ending")
def check_all_are_answered(world):
    assert not any(process.callers for process in world.processes), "a caller who waits is never answered"


def leave_silently(waiters, waiter):
    line = waiters._lines[waiter.cell, waiter.stays]
    line.remove(waiter)
    if not line:
        del waiters._lines[waiter.cell, waiter.stays]


plant("do not wake the next in line", patch.object(Waiters, "leave", leave_silently), "never answered")
