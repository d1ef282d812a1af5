"""examples/shop, under two uvicorn workers on one store."""

import os
import re
import signal
import socket
import sys
from collections import Counter

import httpx
import pytest

from support import ROOT, eventually

ORDER = {"items": ["lamp"], "amount": "9.50"}


@pytest.fixture
def shop(sh):
    """A client of the shop, and its log. Each request has a connection of its own, so either worker may get it."""
    log, environment = sh.directory / "log", sh.environment | {"CELL_STORE": sh.store, "PYTHONPATH": str(ROOT)}
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("a") as file:
        line = [sys.executable, "-m", "uvicorn", "examples.shop.web:api", "--workers", "2", "--no-access-log"]
        line += ["--fd", str(listener.fileno()), "--timeout-worker-healthcheck", "60"]
        options = {"stdout": file, "stderr": file, "pass_fds": [listener.fileno()], "start_new_session": True}
        server = sh.spawn(line, fresh=True, env=environment, **options)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/orders"
    try:
        eventually(lambda: log.read_text().count("startup complete") == 2, seconds=60)
        with httpx.Client(base_url=url, trust_env=False, timeout=60, headers={"connection": "close"}) as client:
            yield client, log
    finally:
        os.killpg(server.pid, signal.SIGKILL)


def test_orders_are_paid_and_cancelled_though_a_worker_is_killed(shop, sh):
    client, log = shop

    def all_reach(keys, field, value):
        return eventually(lambda: all(client.get(key).json()[field] == value for key in keys))

    paid, dropped = ["1", "2", "3", "4"], ["5", "6"]
    assert {client.put(key, json=ORDER).status_code for key in (paid + dropped) * 2} == {202}
    assert client.put("1", json=ORDER | {"amount": "1"}).status_code == 409
    assert client.post("nobody/payment", json={"payment": "p"}).status_code == 404
    all_reach(paid + dropped, "progress", "awaiting payment")

    os.kill(int(re.findall(r"Started server process \[(\d+)\]", log.read_text())[0]), signal.SIGKILL)
    eventually(lambda: log.read_text().count("startup complete") == 3, seconds=60)
    assert {client.post(f"{key}/payment", json={"payment": f"p-{key}"}).status_code for key in paid * 2} == {202}
    assert {client.delete(key).status_code for key in dropped} == {202}
    all_reach(paid, "ending", "done")
    all_reach(dropped, "ending", "cancelled")

    assert client.get("3").json()["receipt"]["payment"] == "p-3"
    effects = Counter(re.findall(r"^(\w+) '.*' as \w+$", log.read_text(), re.MULTILINE))
    assert (effects, sh("faults")["faults"]) == ({"reserved": 6, "shipped": 4, "released": 2}, [])
