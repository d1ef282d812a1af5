"""Restate with one partition, in three processes: its server, the service (this module as a program), the callers.

A counter is a virtual object, and an effect a `ctx.run`.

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
from harness import LOOPBACK, Job, bare_environment, free_ports, listening, patiently, running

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


async def one() -> int:
    return 1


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


class Counters(Connections):
    async def add(self, name: str, by_effect: str = "false") -> Any:
        return await self.ask(name, "POST", f"/counter/{name}/add", by_effect)

    async def add_by_effect(self, name: str) -> Any:
        return await self.add(name, "true")

    def read(self, name: str) -> Any:
        return post(self.port, f"/counter/{name}/read")


@asynccontextmanager
async def open_counters(job: Job) -> AsyncIterator[Counters]:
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
        counters = Counters(ingress)
        patiently(lambda: post(admin, "/deployments", {"uri": f"http://{LOOPBACK}:{service}"}))
        patiently(lambda: counters.read("ready"))
        yield counters
        await counters.close()


if __name__ == "__main__":
    logging.disable(logging.INFO)  # or it logs every request
    run(restate.serve(restate.app([counter]), host=LOOPBACK, port=int(sys.argv[1])))
