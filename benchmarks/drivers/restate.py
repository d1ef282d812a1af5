"""Restate with one partition, in three processes: its server, the service (this module as a program), the callers.

An order is a workflow, a counter a virtual object, and an effect a `ctx.run`. A waiter awaits an awakeable,
which the server resolves without a trip to the service.

The server asks the internet for a newer release whenever it starts, and no setting prevents that. So it is only
started inside a network that has nothing but loopback: see `probes.PRIVATE_NETWORK`.
"""

import json
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import restate
import uvloop

from drivers.connections import Connections
from harness import LOOPBACK, Job, bare_environment, clock_us, free_ports, listening, patiently, running

run = uvloop.run

CONFIGURATION = """
base-dir = "{directory}/restate"
node-name = "counters"
default-num-partitions = 1
disable-telemetry = true
log-filter = "warn"
listen-mode = "tcp"
bind-ip = "{host}"
bind-port = {node}
advertised-host = "{host}"
advertised-address = "http://{host}:{node}"

[admin]
disable-web-ui = true
bind-address = "{host}:{admin}"
advertised-address = "http://{host}:{admin}"

[ingress]
bind-address = "{host}:{ingress}"
advertised-address = "http://{host}:{ingress}"
"""

counter = restate.VirtualObject("counter")
caller = restate.VirtualObject("caller")
order = restate.Workflow("order")
waiter = restate.Workflow("waiter")


async def one() -> int:
    return 1


async def increment(number: int) -> int:
    return number + 1


async def clock() -> int:
    return clock_us()


@order.main()
async def fulfil(context: restate.WorkflowContext, number: int) -> int:
    for _ in range(3):
        number = await context.run_typed("increment", increment, number=number)
    return number


@waiter.main()
async def wait(context: restate.WorkflowContext, _: int) -> list[int]:
    address, event = context.awakeable()
    await context.promise("address").resolve(address)
    return [await event, await context.run_typed("clock", clock)]


@waiter.handler()
async def address(context: restate.WorkflowSharedContext, _: int) -> Any:
    return await context.promise("address").value()


@caller.handler()
async def relay(context: restate.ObjectContext, by_effect: bool) -> int:
    total: int = await context.object_call(add, context.key(), by_effect)
    context.set("total", total)
    return total


@counter.handler()
async def add(context: restate.ObjectContext, by_effect: bool) -> int:
    total: int = (await context.get("total") or 0) + (await context.run_typed("one", one) if by_effect else 1)
    context.set("total", total)
    return total


@counter.handler(kind="shared")
async def read(context: restate.ObjectSharedContext) -> int:
    return await context.get("total") or 0


def post(port: int, path: str, value: object = None) -> Any:
    body = None if value is None else json.dumps(value).encode()
    headers = {"content-type": "application/json"} if body else {}
    request = Request(f"http://{LOOPBACK}:{port}{path}", body, headers, method="POST")
    with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)


class Client(Connections):
    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.awakeables: dict[str, str] = {}

    async def order(self, key: str, number: int) -> Any:
        return await self.ask("POST", f"/order/{key}/fulfil", str(number))

    async def read_order(self, key: str) -> Any:
        return await self.ask("GET", f"/restate/workflow/order/{key}/output")

    async def start_waiter(self, key: str) -> None:
        await self.ask("POST", f"/waiter/{key}/wait/send", "0")
        self.awakeables[key] = await self.ask("POST", f"/waiter/{key}/address", "0")

    async def wake(self, key: str, number: int) -> Any:
        await self.ask("POST", f"/restate/awakeables/{self.awakeables.pop(key)}/resolve", str(number))
        return await self.ask("GET", f"/restate/workflow/waiter/{key}/attach")

    async def add_by_call(self, name: str) -> Any:
        return await self.ask("POST", f"/caller/{name}/relay", "false")

    async def add(self, name: str, by_effect: str = "false") -> Any:
        return await self.ask("POST", f"/counter/{name}/add", by_effect)

    async def add_by_effect(self, name: str) -> Any:
        return await self.add(name, "true")

    def read(self, name: str) -> Any:
        return post(self.port, f"/counter/{name}/read")


@asynccontextmanager
async def open_client(job: Job) -> AsyncIterator[Client]:
    if "IN_PRIVATE_NETWORK" not in os.environ:
        raise RuntimeError("Restate's server only starts in a private network, which run.py gives it")
    node, admin, ingress, service = free_ports(4)
    file = Path(job.directory, "restate.toml")
    file.write_text(
        CONFIGURATION.format(directory=job.directory, host=LOOPBACK, node=node, admin=admin, ingress=ingress)
    )
    environment = bare_environment(job.directory, DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true")
    with (
        running([sys.executable, "-m", __name__, str(service)], listening(service)),
        running(["restate-server", "--config-file", str(file)], listening(ingress), environment),
    ):
        client = Client(ingress)
        patiently(lambda: post(admin, "/deployments", {"uri": f"http://{LOOPBACK}:{service}"}))
        patiently(lambda: client.read("ready"))
        yield client
        await client.close()


if __name__ == "__main__":
    logging.disable(logging.INFO)  # or it logs every request
    run(restate.serve(restate.app([order, waiter, counter, caller]), host=LOOPBACK, port=int(sys.argv[1])))
