"""The stream of commits."""

import asyncio
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import pytest
import uvicorn
from uvicorn.server import ServerState
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from cell.server.connections import StreamConnection
from support import COUNTER, eventually

EVENTS = 60


def history(user, id):
    return [{"cell": id, **commit} for commit in user.get(f"/cells/{id}/history", limit=4096)["history"]]


@pytest.mark.parametrize("way", ["one cell", "cursor in the query", "cursor in a message", "browser"])
def test_no_gap_or_repeat_across_reconnects(user, way):
    cells = [user.post("/cells", source=COUNTER)["cell"] for _ in range(1 if way == "one cell" else 3)]
    seen, chance = {id: [] for id in cells}, random.Random(1)
    with ThreadPoolExecutor() as pool:
        for id in cells:
            pool.submit(lambda id=id: [user.post(f"/cells/{id}/events", event=1) for _ in range(EVENTS)])
        while missing := sum(EVENTS + 1 - len(commits) for commits in seen.values()):
            cursor = {id: commits[-1]["index"] for id, commits in seen.items() if commits}
            query, greeting = {
                "one cell": (f"cell={cells[0]}&after={cursor.get(cells[0], -1)}", None),
                "cursor in the query": (f"cursor={quote(json.dumps(cursor))}", None),
                "cursor in a message": ("from=cursor", {"cursor": cursor}),
                "browser": ("", {"cursor": cursor, "token": user.key}),
            }[way]
            with user.stream(query, header=way != "browser", max_queue=None) as stream:
                if greeting:
                    stream.send(json.dumps(greeting))
                for _ in range(min(missing, chance.randrange(1, 30))):
                    commit = json.loads(stream.recv(10))
                    seen[commit["cell"]].append(commit)
    assert seen == {id: history(user, id) for id in cells}


@pytest.mark.parametrize("way", ["after", "cursor", "first message"])
def test_it_takes_the_feeds_cursor(user, way):
    user.post("/cells", source="event", name="echo")
    cursor = user.get("/feed")["cursor"]
    user.post("/cells/echo/batches", events=[1, list(range(1000))])
    user.post("/cells/echo/retire")
    expected, seen = user.get("/feed", after=cursor)["commits"], []
    for step in range(4):
        if step == 3:
            expected.append({"cell": user.post("/cells/echo/purge")["cell"], "name": None, "purged": True})
        with user.stream("from=cursor" if way == "first message" else f"{way}={cursor}") as stream:
            if way == "first message":
                stream.send(json.dumps({"cursor": cursor}))
            seen.append(json.loads(stream.recv(10)))
            cursor = seen[-1].pop("cursor")
    assert seen == expected and user.get("/feed", after=cursor) == {"commits": [], "cursor": cursor}
    with pytest.raises(InvalidStatus, match="409"), user.stream(f"after={'1' * 48}"):
        pass


def test_from_now_gives_only_what_is_new(user):
    old = user.post("/cells", source=COUNTER, name="old")["cell"]
    with user.stream("from=now") as everything, user.stream("from=now&cell=old") as one:
        new = user.post("/cells", source=COUNTER)["cell"]
        assert json.loads(everything.recv(10)) == history(user, new)[0]
        user.post("/cells/old/events", event=1)
        assert json.loads(everything.recv(10)) == json.loads(one.recv(10)) == history(user, old)[1]


@pytest.mark.parametrize("query", ["cell=nobody", "after=3", "from=then", "cursor=[1]", "cursor=%7B%22a%22:1.5%7D"])
def test_a_bad_query_refuses_the_handshake(user, query):
    with pytest.raises(InvalidStatus, match="404" if "nobody" in query else "400"), user.stream(query):
        pass


def test_a_stalled_reader_holds_up_nobody_and_is_told_to_resume(served, user):
    id = user.post("/cells", source="event")["cell"]
    narrow, place = socket.socket(), urlsplit(served.url)
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    narrow.connect((place.hostname, place.port))
    indexes = []
    with user.stream(sock=narrow, max_queue=1) as stalled:
        assert user.post(f"/cells/{id}/batches", events=["x" * 60_000] * 80)["admitted"] == 80
        eventually(lambda: "cell_streams 0.0" in user.send("GET", "/metrics").text)
        with pytest.raises(ConnectionClosed, match=r"4408.*resume"):
            while True:
                indexes.append(json.loads(stalled.recv(10))["index"])
    with user.stream(f"cell={id}&after={indexes[-1]}&states=false") as resumed:
        indexes += [json.loads(resumed.recv(10))["index"] for _ in range(80 - indexes[-1])]
    assert indexes == list(range(81))


def test_a_cursor_beyond_the_head_is_refused(user):
    user.post("/cells", source="event", name="short")
    with pytest.raises(InvalidStatus, match="409"):
        user.stream("cell=short&after=1")


@pytest.mark.parametrize(("mebibytes", "header"), [(1, False), (16, True)])
def test_a_cursor_past_its_limit_gets_a_close_frame(user, mebibytes, header):
    with user.stream("from=cursor", header=header) as stream, pytest.raises(ConnectionClosed) as closed:
        stream.send(json.dumps({"cursor": {"a" * (mebibytes << 20): 0}}))
        stream.recv(10)
    assert closed.value.rcvd.code == 4413 and f"{mebibytes} MiB" in closed.value.rcvd.reason


def test_a_reader_that_never_reads_again_is_dropped():
    async def flood_and_close(scope, receive, send):
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "bytes": bytes(16 << 20)})
        await send({"type": "websocket.close", "code": 4408})

    async def stall():
        dropped = asyncio.Event()

        class Impatient(StreamConnection):
            def connection_made(self, transport):
                super().connection_made(transport)
                self.close_timeout = 0.05

            def connection_lost(self, error):
                super().connection_lost(error)
                dropped.set()

        config = uvicorn.Config(flood_and_close, log_config=None, ws_per_message_deflate=False)
        loop = asyncio.get_running_loop()
        async with await loop.create_server(lambda: Impatient(config, ServerState(), {}), "127.0.0.1") as server:
            reader = await connect(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", proxy=None, max_size=None)
            reader.transport.pause_reading()
            try:
                await asyncio.wait_for(dropped.wait(), 15)
            finally:
                reader.transport.abort()

    asyncio.run(stall())
