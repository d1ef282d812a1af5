"""Lists and their pages, and commands on many cells."""

import asyncio
import json
import os
import pty

import pytest

import cell
from cell.stores.embedded.store import EmbeddedStore
from support import COUNTER, TOOL

ORDER = 'workflow; publish({total: event}); receive { "paid" => event }'


def names(rows):
    return [row["name"] for row in rows]


@pytest.fixture
def shop(node):
    """Six orders that wait to be paid, and three accounts."""
    node.deploy(ORDER, "order")
    node.deploy(COUNTER, "account")
    for number in range(6):
        node.start("order", str(number), 10 * number).run()
    for number, key in enumerate(("Ann", "bob", "Joanna")):
        node.cell(f"account/{key}").submit(number)
    return node


def test_filters_choose_cells(shop):
    shop.create(TOOL, name="alone", initial="text", allow=["host"]).submit(1)
    assert len(shop.list()) == 10
    assert sorted(names(shop.list(program="account", where="~mem >= 1"))) == ["account/Joanna", "account/bob"]
    assert sorted(names(shop.list(where="progress.total > 30"))) == ["order/4", "order/5"]  # It faults for the others.
    assert names(shop.list(where='~key == "bob"')) == ["account/bob"]
    assert sorted(names(shop.list(search="ANN"))) == ["account/Ann", "account/Joanna"]
    (joanna,) = shop.list(search="JOÁN account")
    assert [names(shop.list(search=f"joanna {joanna.cell[:digits]}")) for digits in (5, 6)] == [[], ["account/Joanna"]]
    assert names(shop.pending(program="order", where='~key == "3"')) == ["order/3"]
    assert names(shop.pending(status="awaiting-executor")) == names(shop.list(status="awaiting-executor")) == ["alone"]
    shop.cell("order/2").submit("paid")
    (row,) = shop.list(status="done")
    assert (row.program, row.key, row.version, row.ending, row.progress) == ("order", "2", 1, "done", {"total": 20})
    assert 0 < row.created_at <= row.changed_at
    assert shop.verify()


@pytest.mark.parametrize(
    ("asked", "refusal", "words"),
    [
        ({"where": " "}, cell.Invalid, "empty"),
        ({"where": "~mem >"}, cell.Syntax, "<where>:1:"),
        ({"where": "host(1)"}, cell.Invalid, "cannot use `host`"),
        ({"after": "abc"}, cell.Invalid, "`next`"),
        ({"limit": 0}, cell.Invalid, "`limit`"),
        ({"program": ""}, cell.Invalid, "empty"),
        ({"program": "odrer"}, cell.NotFound, "no program 'odrer'"),
    ],
)
def test_a_bad_filter_is_refused(tmp_path, asked, refusal, words):
    with cell.open(tmp_path / "store") as node:
        for read in (node.list, node.pending):
            with pytest.raises(refusal, match=words):
                read(**asked)


def test_pages_come_oldest_first_and_hold_every_row_once(shop):
    shop.create("host.all(range(7))", allow=["host"]).submit(None)
    for read, time in ((shop.list, "created_at"), (shop.pending, "at")):
        whole, paged, after = read(), [], None
        assert [row[time] for row in whole] == sorted(row[time] for row in whole)
        while (page := read(limit=3, after=after)).next:
            assert len(page) == 3
            paged, after = paged + page, page.next
        assert paged + page == whole
    assert [row.arguments for row in shop.pending(act="host")] == list(range(7))


def test_a_page_goes_on_though_its_last_cell_is_purged(shop):
    first = shop.list(program="order", limit=2)
    last = shop.cell(first[-1].cell)
    last.retire()
    last.purge()
    assert len(shop.list(program="order", after=first.next)) == 4


def test_many_cells_are_paused_resumed_cancelled_and_purged(shop):
    assert shop.pause(program="order", dry_run=True).matched == 6
    assert shop.pause(program="order", confirm=lambda count: False).done == 0
    assert shop.list(status="paused") == []
    told = []
    assert shop.pause(where="progress.total >= 20", progress=lambda *done: told.append(done)).done == 4
    assert told[-1] == (4, 4)
    assert shop.resume(program="order").done == 4
    assert shop.cancel(program="order", where="progress.total < 30").done == 3
    assert len(shop.list(status="cancelled")) == shop.purge(program="order").done == 3
    assert sorted(names(shop.list(program="order"))) == ["order/3", "order/4", "order/5"]
    assert shop.verify()
    with pytest.raises(cell.Invalid, match="say which cells"):
        shop.cancel()


def test_one_refusal_does_not_stop_the_rest_and_a_cell_that_has_moved_on_is_left(node):
    tools = [node.create(TOOL, name=f"tool {number}", allow=["host"]) for number in range(4)]
    views = [tool.submit(1) for tool in tools]
    tools[0].take(views[0].operation)

    def change_one(count):
        taken = tools[1].take(views[1].operation)
        tools[1].outcome(taken.operation, taken.attempt, 5)
        tools[1].submit(1)
        return count == 4

    result = node.cancel(where="~mem == 0", confirm=change_one)
    assert {row.name: row.code for row in result.refused} == {"tool 0": "unknown-outcome", "tool 1": "conflict"}
    assert sorted(result.cells) == sorted(tool.id for tool in tools[2:])
    assert tools[1].inspect().status == "awaiting-executor"


def test_a_purge_of_many_rewrites_the_files_once(tmp_path, monkeypatch):
    scrubs, scrub = [], EmbeddedStore.scrub
    monkeypatch.setattr(EmbeddedStore, "scrub", lambda *given: scrubs.append(scrub(*given)))
    monkeypatch.setattr("cell.client.many.BATCH_CELLS", 4)

    async def purge():
        async with cell.open_async(tmp_path / "store") as node:
            await node.deploy("workflow; event", "note")
            for number in range(10):
                await node.execute("note", f"MARKER-{number}", "MARKER")
            return await node.purge(program="note")

    assert (asyncio.run(purge()).done, len(scrubs)) == (10, 1)
    assert not any(b"MARKER" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_the_command_line_pages_and_asks_before_it_destroys(sh):
    with cell.open(sh.store) as node:
        node.deploy(ORDER, "order")
        for number in range(3):
            node.start("order", str(number), number).run()
    first = sh("list", "--program", "order", "--limit", 2)
    assert len(first["cells"] + sh("list", "--after", first["next"])["cells"]) == 3
    assert sh.run("pause", "order/1", "--program", "order").returncode == 2
    assert "cancel 3 cells" in sh.refused("invalid", "cancel", "--program", "order", stdin="y\n")["error"]

    def answer(word):
        leader, follower = pty.openpty()
        child = sh.start("cancel", "--where", "progress.total > 0", stdin=follower, stderr=follower)
        os.write(leader, word)
        output, _ = child.communicate()
        shown = os.read(leader, 65536).decode()
        os.close(leader), os.close(follower)
        assert "Cancel 2 cells?" in shown
        return output

    assert answer(b"n\n") == ""
    assert json.loads(answer(b"y\n"))["done"] == 2
    assert sh("purge", "--program", "order", "--yes")["done"] == 2
    assert names(sh("pending", "--where", "true")["operations"]) == ["order/0"]
