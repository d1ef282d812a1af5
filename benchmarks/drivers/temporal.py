"""Temporal's development server on a synced SQLite file, with the worker in the caller's process.

A counter is a workflow and each addition an update. An effect is a local activity, the quicker kind.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client as Connection
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from harness import LOOPBACK, Job, bare_environment, free_ports, listening, running

run = uvloop.run

QUEUE = "counters"
EFFECT_LIMIT = timedelta(seconds=10)
SETTINGS = [
    "frontend.enableServerVersionCheck=false",  # it would call out
    "system.enableActivityEagerExecution=true",
    "history.transferProcessorMaxPollRPS=2000",  # the default of 20 would set the pace
]


@activity.defn
async def one() -> int:
    return 1


@activity.defn
async def increment(number: int) -> int:
    return number + 1


@workflow.defn
class Order:
    @workflow.run
    async def fulfil(self, number: int) -> int:
        for _ in range(3):
            number = await workflow.execute_local_activity(increment, number, start_to_close_timeout=EFFECT_LIMIT)
        return number


@workflow.defn
class Counter:
    @workflow.init
    def __init__(self, total: int) -> None:
        self.total = total

    @workflow.run
    async def live(self, total: int) -> None:
        await workflow.wait_condition(
            lambda: workflow.info().is_continue_as_new_suggested() and workflow.all_handlers_finished()
        )
        workflow.continue_as_new(self.total)

    @workflow.update
    async def add(self, by_effect: bool) -> int:
        amount = await workflow.execute_local_activity(one, start_to_close_timeout=EFFECT_LIMIT) if by_effect else 1
        self.total += amount
        return self.total

    @workflow.query
    def read(self) -> int:
        return self.total


class Client:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.handles: dict[str, Any] = {}

    async def order(self, key: str, number: int) -> Any:
        return await self.connection.execute_workflow(Order.fulfil, number, id=key, task_queue=QUEUE)

    async def read_order(self, key: str) -> Any:
        return await self.connection.get_workflow_handle(key).result()

    async def add(self, name: str, by_effect: bool = False) -> Any:
        if name not in self.handles:
            await self.connection.start_workflow(Counter.live, 0, id=name, task_queue=QUEUE)
            self.handles[name] = self.connection.get_workflow_handle(name)  # this one follows it into its next run
        return await self.handles[name].execute_update(Counter.add, by_effect)

    async def add_by_effect(self, name: str) -> Any:
        return await self.add(name, True)

    async def read(self, name: str) -> Any:
        return await self.handles[name].query(Counter.read)


@asynccontextmanager
async def open_client(job: Job) -> AsyncIterator[Client]:
    (port,) = free_ports(1)
    command = [
        *("temporal", "server", "start-dev", "--headless", "--disable-config-env", "--disable-config-file"),
        *("--ip", LOOPBACK, "--port", str(port), "--db-filename", f"{job.directory}/temporal.db"),
        *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
        *(word for setting in SETTINGS for word in ("--dynamic-config-value", setting)),
    ]
    with running(command, listening(port), bare_environment(job.directory, TEMPORAL_VERSION_CHECK_DISABLED="1")):
        await asyncio.sleep(1)  # it listens before its services are up
        connection = await Connection.connect(f"{LOOPBACK}:{port}")
        async with Worker(
            connection,
            task_queue=QUEUE,
            workflows=[Order, Counter],
            activities=[one, increment],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            yield Client(connection)
