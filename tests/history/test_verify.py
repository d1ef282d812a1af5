"""`verify` catches and locates every change to what is stored."""

import random
from collections import defaultdict

import pytest

import cell
from cell.stores.memory import MemoryStore
from cell_engine import keys
from cell_engine.port import Change
from cell_engine.turn import load
from cell_model import Chunks, digest, pack, unpack
from support import COUNTER, populate, sized


@pytest.fixture(scope="module")
def stored():
    store = MemoryStore()
    with cell.open(store) as node:
        populate(node)
    return dict(store.scan(b"\0", b"\xff", 10**6))


def verify(rows, name=None):
    node = cell.testing.Node(store=MemoryStore(dict(rows)))
    return (node.cell(name) if name else node).verify()


def outside_history(key):
    tables = (keys.LEASES, keys.LAST_CODE_USER, keys.FEED_IDENTITY, keys.FEED_END, keys.FEED_BLOCKS)
    return key[:1] in tables or (key[:1] == keys.OWNED and key[39:40] == keys.REQUESTS)


def test_a_sound_store_verifies(stored):
    assert verify(stored).cells == 5


def test_one_changed_byte_in_any_row_is_caught(stored):
    chance, tables = random.Random(1), defaultdict(list)
    for key, value in stored.items():
        if value and not outside_history(key):
            tables[key[:40] if key[:1] == keys.OWNED else key[:1]].append(key)
    for table in tables.values():
        for key in chance.sample(table, min(len(table), sized(5, len(table)))):
            changed = bytearray(stored[key])
            changed[chance.randrange(len(changed))] ^= 1 << chance.randrange(8)
            with pytest.raises(cell.Corrupt) as damage:
                verify(stored | {key: bytes(changed)})
            if key[:1] == keys.OWNED and key[39:40] == keys.COMMITS:
                assert damage.value.details == {"cell": key[7:39].hex(), "index": int.from_bytes(key[40:])}


def test_a_missing_row_and_a_stray_row_are_caught(stored):
    by_table = {key[:1] + (key[39:40] if key[:1] == keys.OWNED else b""): key for key in stored}
    for key in by_table.values():
        if not outside_history(key):
            with pytest.raises(cell.Corrupt):
                verify(stored | {key: None})
            with pytest.raises(cell.Corrupt):
                verify(stored | {key[:-1] + bytes([key[-1] ^ 0x80]): stored[key]})


def test_a_forged_result_with_all_its_links_mended_fails_the_replay():
    store = MemoryStore()
    node = cell.testing.Node(store=store)
    counter = node.create(COUNTER)
    honest = counter.submit(5).head.commit
    address = b"local\0" + bytes.fromhex(counter.id)
    commit_key, head_key = keys.OWNED + address + keys.COMMITS + keys.number(1), keys.HEADS + address
    commit, head = unpack(store.get(commit_key), Chunks()), load(address, store)
    commit[3][1][2] = head.state = 500
    head.commit = digest(pack(commit))
    store.commit(Change({}, {commit_key: pack(commit), head_key: head.head()}))
    assert counter.inspect().state == 500
    with pytest.raises(cell.Corrupt, match="commit 1: replaying"):
        counter.verify(head=honest)


def test_a_noted_commit_must_still_be_in_the_chain(sh):
    counter = sh.create(COUNTER)
    sh("export", "old.bundle")
    noted = sh("submit", counter, 1)["head"]["commit"]
    sh("submit", counter, 1)
    assert sh("verify", counter, "--head", noted)["ok"] is True
    sh("import", "old.bundle", "--store", "rolled-back")
    sh.refused("corrupt", "verify", counter, "--head", noted, "--store", "rolled-back")
