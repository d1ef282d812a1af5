"""The feed: every commit once, in an order that respects each cell's."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import cell
from cell.stores.memory import MemoryStore
from cell_engine import keys
from cell_engine.port import rows
from support import COUNTER, eventually, histories, populate, read_feed

ACCOUNT = "~mem + event"


def by_cell(commits):
    found = {}
    for commit in commits:
        found.setdefault(commit["cell"], []).append({key: commit[key] for key in commit if key not in ("cell", "name")})
    return found


def places(commits):
    return [(commit["name"], commit.get("index")) for commit in commits]


def test_it_gives_every_history_whatever_the_length_of_a_page(node):
    populate(node)
    whole, cursor = read_feed(node)
    assert by_cell(whole) == histories(node)
    assert {commit.name for commit in whole} == {"log", "busy", "moody", "timer", "tool"}
    assert read_feed(node, limit=7) == (whole, cursor)
    assert node.feed(after="now").cursor == node.feed(after=cursor).cursor == cursor
    assert not any("state" in record for commit in node.feed(states=False).commits for record in commit.records)


def test_commits_come_in_the_order_in_which_they_were_made(node):
    empty = node.feed()
    first, second = node.create(COUNTER, name="first"), node.create(COUNTER, name="second")
    second.submit(1)
    first.submit(1)
    page = node.feed(after=empty.cursor)
    assert places(page.commits) == [("first", 0), ("second", 0), ("second", 1), ("first", 1)]
    assert empty.commits == [] and len(empty.cursor) == len(page.cursor) == 48


def test_a_tenant_has_a_feed_of_its_own(node):
    node.create(COUNTER, name="ours")
    with cell.open(node, tenant="other") as other:
        other.create(COUNTER, name="theirs")
        assert places(other.feed().commits) == [("theirs", 0)] and places(node.feed().commits) == [("ours", 0)]
        with pytest.raises(cell.Conflict, match="another store or tenant"):
            other.feed(after=node.feed().cursor)


def test_a_program_is_followed_by_itself_with_its_purges(node):
    node.deploy(ACCOUNT, name="account")
    noisy = node.create(COUNTER, name="noisy")
    for n in range(6):
        noisy.submit(n)
    node.cell("account/ann").submit(1)
    noisy.retire()
    noisy.purge()
    page = node.feed(program="account", limit=1)
    assert places(page.commits) == [("account/ann", 0)]
    _, cursor = read_feed(node, page.cursor, program="account")
    assert cursor == node.feed(after="now").cursor
    (ann := node.cell("account/ann")).retire()
    ann.purge()
    assert node.feed(after=cursor, program="account").commits == [{"cell": ann.id, "name": None, "purged": True}]


def test_a_purged_cell_gives_one_entry_and_cursors_into_it_stay_good(node):
    gone, kept = node.create(COUNTER, name="gone"), node.create(COUNTER, name="kept")
    gone.submit_many([1, 2, 3])
    cursors = [node.feed(limit=limit).cursor for limit in (1, 4)]
    kept.submit(1)
    gone.retire()
    gone.purge()
    gone.purge()
    assert (
        places(node.feed().commits) == places(node.feed(cursors[0]).commits) == [("kept", 0), ("kept", 1), (None, None)]
    )
    page = node.feed(cursors[1])
    assert page.commits[1:] == [{"cell": gone.id, "name": None, "purged": True}]
    assert node.feed(page.cursor).commits == [] and node.verify().ok


def test_a_purge_leaves_one_row_of_the_feed():
    node = cell.testing.Node(store=(store := MemoryStore()))
    gone = node.create(COUNTER)
    for n in range(300):
        gone.submit(n)
    gone.retire()
    gone.purge()
    assert len([*rows(store, keys.FEED), *rows(store, keys.FEED_BLOCKS)]) == 1


@pytest.mark.parametrize("cursor", ["", "7", "g" * 48, "0" * 47, 7])
def test_what_is_no_cursor_is_refused(cursor):
    with pytest.raises(cell.Invalid, match="not a cursor"):
        cell.testing.Node().feed(after=cursor)


def test_an_import_is_in_the_feed_and_the_old_cursor_is_refused(node, tmp_path):
    populate(original := cell.testing.Node())
    gone = original.create("0")
    gone.retire()
    gone.purge()
    original.export(tmp_path / "bundle")
    node.import_(tmp_path / "bundle")
    assert by_cell(read_feed(node, limit=30)[0]) == histories(node) | {gone.id: [{"purged": True}]}
    with pytest.raises(cell.Conflict, match="before a restore"):
        node.feed(after=original.feed().cursor)


def test_a_repaired_store_has_a_feed(sh):
    with cell.open(sh.store) as node:
        node.create(COUNTER).submit_many([1, 2, 3])
        cursor = node.feed().cursor
    sh("repair", "salvaged")
    with cell.open(sh.directory / "salvaged") as node:
        assert by_cell(node.feed().commits) == histories(node)
        with pytest.raises(cell.Conflict):
            node.feed(after=cursor)


def test_a_cursor_from_after_a_copy_was_taken_is_refused_by_the_copy(tmp_path):
    with cell.open(tmp_path / "store") as node:
        node.create(COUNTER, name="counter")
        early = node.feed().cursor
    shutil.copytree(tmp_path / "store", tmp_path / "copy")
    with cell.open(tmp_path / "store") as node:
        node.cell("counter").submit(1)
        late = node.feed(after=early).cursor
    with cell.open(tmp_path / "copy") as node:
        for _ in range(3):  # The copy is behind the cursor, then level with it, and then past it.
            with pytest.raises(cell.Conflict, match="before a restore"):
                node.feed(after=late)
            node.cell("counter").submit(2)
        assert len(node.feed(after=early).commits) == 3


def test_a_page_reads_as_many_rows_in_a_large_store_as_in_a_small_one():
    class Counting(MemoryStore):
        read = 0

        def get(self, key):
            self.read += 1
            return super().get(key)

        def scan(self, *bounds):
            found = super().scan(*bounds)
            self.read += len(found)
            return found

    def rows_read(cells):
        node = cell.testing.Node(store=(store := Counting()))
        node.deploy(ACCOUNT, name="account")
        for n in range(cells):
            node.cell(f"account/{n}").submit(1)
        cursor = node.feed(limit=cells // 2).cursor
        store.read = 0
        assert len(node.feed(cursor, 10).commits) == 10
        return store.read

    assert rows_read(40) == rows_read(400) < 50


def test_the_command_line_and_asyncio_follow_it(anywhere):
    anywhere.create("event", "--name", "echo")
    first = anywhere("feed")
    follower = anywhere.start("feed", "--follow", "--after", first["cursor"])

    async def follow():
        async with cell.open_async(anywhere.store) as node:
            pages = node.follow((await node.feed()).cursor)
            waiting = asyncio.ensure_future(anext(pages))
            await node.cell("echo").submit(list(range(2000)))
            return dict(await waiting)

    page = asyncio.run(follow())
    assert page["commits"][0].records[-1].state == list(range(2000))
    assert json.loads(follower.stdout.readline()) == page == anywhere("feed", "--after", first["cursor"])
    assert "echo" in anywhere.on_terminal("feed")
    anywhere.refused("limit", "feed", "--limit", 100_000)


STALL = """
CREATE FUNCTION cell.stall() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON cell.rows INITIALLY DEFERRED
    FOR EACH ROW WHEN (position('slowly' IN NEW.value) > 0) EXECUTE FUNCTION cell.stall();
"""


def test_a_transaction_that_commits_late_is_not_passed_and_holds_up_no_writer(postgres_server, database):
    with cell.open(database) as one, cell.open(database) as other, ThreadPoolExecutor() as pool:
        late, prompt = one.create("event", name="late"), other.create("event", name="prompt")
        postgres_server.execute(STALL)
        with psycopg.connect(database) as stalling:
            stalling.execute("SELECT pg_advisory_lock(7)")
            submitted = pool.submit(late.submit, "slowly")
            eventually(lambda: postgres_server.waiting_on("advisory"))
            prompt.submit("at once")
            before, cursor = read_feed(other)
        submitted.result()
        after, _ = read_feed(other, cursor)
        assert places(before + after) == [("late", 0), ("prompt", 0), ("late", 1), ("prompt", 1)]


def test_neither_an_export_nor_a_strangers_transaction_holds_it_up(database, tmp_path):
    with cell.open(database) as node, psycopg.connect(database) as stranger:
        counter, seen = node.create(COUNTER), []
        stranger.execute("SELECT pg_current_xact_id()")

        def amid_export(done, total):
            counter.submit(1)
            seen.append(len(node.feed().commits))

        node.export(tmp_path / "bundle", progress=amid_export)
        assert seen == [2]
