"""Real workers, whose adapters end in every way, and which are stopped or killed. One that lives loses no result."""

from unittest.mock import patch

import cell
from cell.worker.jobs import Jobs
from cell.worker.performer import STORAGE_PATIENCE_SECONDS, Performer
from cell.worker.steps import Park, Raised, Returned, Signal
from cell.worker.worker import Worker
from cell_engine.commands.working import Report
from simulation.features.callers import call_client, cancel_caller, step_flows
from simulation.registry import move, on, plant
from simulation.world import PROCESSES, AdapterError


class Debts(dict):
    """By process and attempt: the effect that it took, and whether its adapter has said for sure what happened."""


@move(4)
def end_adapter(world, chance):
    if calls := world.calls():
        driver, call = chance.choice(calls)
        if not call.overran or chance.random() < 0.3:
            odd = [Raised(cell.Failed("no")), Raised(cell.Unsure("?")), Raised(AdapterError()), Returned(object())]
            driver.end_call(call, chance.choice([Returned(1)] * 8 + odd))


@move(0.5)
def refuse_a_report(world, chance):
    """An adapter returns, and the holder is too busy to take its result."""
    if calls := [(driver, call) for driver, call in world.calls() if not call.overran]:
        driver, call = chance.choice(calls)
        driver.end_call(call, Returned(1))
        driver.step(call.task, chance)
        error = cell.Busy("a planned refusal")
        world.tell("request failed", driver.process, call.task.step, error)
        call.task.throw(error)


@move(3)
def interrupt_adapter(world, chance):
    """Ctrl-C cuts short an adapter that runs on its caller's thread, and then reaches the caller."""
    if calls := [(driver, call) for driver, call in world.calls() if call.task.waiter and not call.overran]:
        driver, call = chance.choice(calls)
        driver.end_call(call, Raised(KeyboardInterrupt()))
        driver.cancel(call.task.waiter)
        world.seen["interrupt"] += 1


@move(0.5)
def stop_worker(world, chance):
    chance.choice(world.processes).stop()
    world.seen["stop"] += 1
    replace_workers(world)


@move(0.2)
def kill_worker(world, chance):
    process = world.processes.pop(chance.randrange(len(world.processes)))
    process.driver.kill()
    world.seen["kill"] += 1
    replace_workers(world)


def replace_workers(world):
    while sum(not process.is_stopping for process in world.processes) < PROCESSES:
        world.add_process()


def debts_of(world, process):
    return world.notes(Debts).setdefault(process.name, {})


@on("effect taken")
def note_attempt(world, process, effect):
    debts_of(world, process).setdefault(effect.attempt, (effect, False))


@on("adapter ended")
def note_result(world, process, call):
    is_sure = call.result == Returned(1) or isinstance(call.result[0], cell.Failed)
    is_sure = is_sure and not call.effect.is_lookup  # A lookup's answer can be had again.
    if is_sure and not (call.overran and process.is_stopping):  # A worker that stops does not wait for those.
        debts_of(world, process)[call.effect.attempt] = call.effect, True


@on("request failed")
def note_failed_report(world, process, request, error):
    """A worker that is stopping gives up on a store that has failed, but only after a while."""
    if isinstance(request.command, Report) and isinstance(error, cell.Storage | cell.Busy):
        world.seen["failed report"] += 1
        if isinstance(error, cell.Storage):
            world.notes(FailedReports).add(request.command.attempt)


class FailedReports(set):
    """The attempts whose report has met a failed store."""


def unreported(world, process):
    is_out_of_patience = process.is_stopping and world.seconds - process.stop_began_at >= STORAGE_PATIENCE_SECONDS
    debts = debts_of(world, process)
    for effect, is_sure in list(debts.values()):
        operation, attempt = world.durable_attempt(effect)
        if attempt.result or (not is_sure and (attempt.doubt or attempt != operation.unsettled)):
            del debts[effect.attempt]
        elif not (is_out_of_patience and effect.attempt in world.notes(FailedReports)):
            yield effect


@on("worker stopped")
def check_stop(world, process):
    assert not [*unreported(world, process)], "after an orderly stop, an attempt lacks its result"


@on("adapter started")
def check_not_stopped(world, process, call):
    assert not process.has_stopped, "an adapter started after its worker had stopped"


@on("ending")
def check_live_workers(world):
    for process in world.processes:
        assert not [*unreported(world, process)], "a live worker threw a result away"


def unprotected(worker, request):
    return worker._jobs.counted(worker._see_through(request))


def giving_up(performer, request, error):
    raise error
    yield


def uncounted(jobs, flow, takes_room=False):
    return flow


BUSY = [call_client, step_flows]
plant(
    "let a cancelled caller drop its effect",
    patch.object(Worker, "see_through", unprotected),
    "lacks its result|threw a result away",
    [*BUSY, cancel_caller],
)
plant(
    "report a result only once",
    patch.object(Performer, "send_again", giving_up),
    "threw a result away|lacks its result",
    [*BUSY, refuse_a_report],
)
plant(
    "stop without waiting",
    patch.object(Jobs, "counted", uncounted),
    "lacks its result|had stopped",
    [*BUSY, stop_worker],
)


def leaving_the_loops_on(worker):
    while worker._jobs.under_way:
        yield Park(Signal(), 0.1)


plant("go on after stopping", patch.object(Worker, "stop", leaving_the_loops_on), "had stopped", [*BUSY, stop_worker])
