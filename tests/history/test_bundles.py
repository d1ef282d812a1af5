"""Export, import and purge."""

import os
import threading

import pytest

import cell
from support import COUNTER, EXAMPLES, TOOL, eventually, populate


def heads(node):
    return {row.cell: row.head for row in node.list()}


@pytest.fixture
def bundle(tmp_path):
    return tmp_path / "cells.bundle"


def test_a_copy_has_the_same_ids_heads_and_nonces(node, bundle):
    populate(node)
    node.export(bundle)
    copy = cell.testing.Node()
    paused = copy.import_(bundle).paused
    assert {copy.cell(id).inspect().name for id in paused} == {"busy", "timer", "tool"}
    for id, head in heads(node).items():
        assert copy.cell(id).inspect(at=head["index"]).head == head
        assert (heads(copy)[id] == head) == (id not in paused)
    assert copy.cell("busy").submit(1, nonce="first").duplicate
    with pytest.raises(cell.Conflict):
        copy.cell("log").submit(1, nonce="first")
    assert copy.verify().cells == 5
    assert copy.import_(bundle).unchanged == 5


def test_an_import_repeats_no_effect(node, bundle):
    calls = []
    tool = node.create("host::get.all([1, 2])", allow=["get"])
    tool.take(tool.submit(0).operation)
    tool.export(bundle)
    copy = cell.testing.Node(adapters=[cell.adapter("get", idempotent=True)(calls.append)])
    copy.import_(bundle)
    assert copy.cell(tool.id).inspect().lifecycle == "paused"
    copy.cell(tool.id).resume()
    copy.advance(days=1)
    assert (calls, [row.status for row in copy.pending()]) == ([], ["unknown-outcome"] * 2)


def test_an_imported_timer_waits_for_resume(bundle):
    node, copy = cell.testing.Node(), cell.testing.Node()
    timer = node.create("if event == 0 { send(~self, 1, {after: 5}); } event", allow=["send"])
    timer.submit(0)
    timer.export(bundle)
    copy.import_(bundle)
    copy.advance(100)
    assert copy.cell(timer.id).inspect().queued == 0
    copy.cell(timer.id).resume()
    assert (copy.cell(timer.id).inspect().state, copy.verify().ok) == (1, True)


@pytest.mark.parametrize("clash", ["name", "nonce", "history"])
def test_a_clash_changes_nothing(node, bundle, clash, monkeypatch):
    monkeypatch.setattr("cell.backup.staging.AHEAD_BYTES", 2000)
    source = cell.testing.Node()
    for name in ("one", "two", "three"):
        source.create(COUNTER, name=name).submit_many([1] * 20, nonce=name)
    source.export(bundle)
    if clash == "name":
        node.create(TOOL, name="two")
    else:
        node.create(COUNTER, name="other" if clash == "nonce" else "two").submit(2, nonce="two:20")
    before = heads(node)
    with pytest.raises(cell.Conflict):
        node.import_(bundle)
    assert (heads(node), node.verify().ok) == (before, True)
    assert node.create(COUNTER, name="one").submit(5).head.index == 1
    assert node.verify().ok


def test_a_later_bundle_extends_what_an_earlier_one_brought(node, bundle, monkeypatch):
    monkeypatch.setattr("cell.backup.staging.AHEAD_BYTES", 2000)
    source = cell.testing.Node()
    log = source.create("push(~mem, event)", initial=[])
    for _ in range(2):
        log.submit_many(["x" * 100] * 80)
        log.export(bundle)
        node.import_(bundle)
        assert (heads(node), node.verify().ok) == (heads(source), True)
    assert node.cell(log.id).submit("y").state[-2:] == ["x" * 100, "y"]


def test_any_changed_byte_or_cut_is_caught_and_changes_nothing(bundle):
    source, copy = cell.testing.Node(), cell.testing.Node()
    source.create(COUNTER).submit(1)
    source.export(bundle)
    whole = bundle.read_bytes()
    changed = [whole[:n] + bytes([whole[n] ^ 0x10]) + whole[n + 1 :] for n in range(len(whole))]
    for damaged in [*changed, *(whole[:n] for n in range(len(whole))), whole + b"\n"]:
        bundle.write_bytes(damaged)
        with pytest.raises(cell.Corrupt) as refusal:
            copy.import_(bundle)
        assert "offset" in refusal.value.details
    assert copy.list() == []


def test_the_command_line_keeps_a_bad_bundle_from_making_a_store(sh):
    sh.create(COUNTER, "--name", "total")
    sh.refused("conflict", "export", "program.rune")
    assert sh.run("export", "total").returncode == 2
    assert sh("export", "total", "one.bundle")["cells"] == 1
    sh.write("cut.bundle", (sh.directory / "one.bundle").read_bytes()[:-1])
    sh.refused("corrupt", "import", "cut.bundle", "--store", "copy")
    assert not (sh.directory / "copy").exists()


def test_an_export_is_of_one_moment_while_others_write(node, bundle):
    accounts = [
        node.create((EXAMPLES / "account.rune").read_text(), allow=["send"], name=f"no-{n}", initial={"balance": 10**6})
        for n in range(10)
    ]
    stop = threading.Event()

    def transfer():
        for n in iter(lambda: os.urandom(1)[0], None):
            accounts[n % 10].submit({"op": "transfer", "to": f"no-{n % 7}", "amount": n + 1})
            if stop.is_set():
                return

    writer = threading.Thread(target=transfer)
    writer.start()
    eventually(lambda: accounts[0].inspect().head.index > 50)
    node.export(bundle)
    stop.set()
    writer.join()
    copy = cell.testing.Node()
    for id in copy.import_(bundle).paused:
        copy.cell(id).resume()
    assert sum(row.state["balance"] for row in copy.list()) == 10**7


def files_holding(directory, marker):
    return [path for path in directory.rglob("*") if path.is_file() and marker.encode() in path.read_bytes()]


@pytest.mark.parametrize("filler", [0, 3000])
def test_purge_leaves_the_marker_in_no_file(sh, filler):
    marker, root = "m" + os.urandom(12).hex(), sh.directory / "store"
    with cell.open(sh.store) as node:
        secret = node.create("push(~mem, host(event))", initial=[], allow=["host"], name=f"{marker}-name", nonce="n")
        fork = node.cell(secret.fork().cell)
        taken = secret.take(
            secret.submit([marker, os.urandom(3000).hex() + marker], nonce=marker, context=marker).operation
        )
        secret.outcome(taken.operation, taken.attempt, marker)
        secret.upgrade(f'// {marker}\n"{marker}"')
        node.create(COUNTER).submit_many(range(filler))
    assert files_holding(root, marker)
    sh.refused("lifecycle", "purge", secret.id)
    sh("retire", secret.id)
    sh("purge", secret.id)
    assert files_holding(root, marker) == []
    assert sh("verify")["cells"] == 2
    assert "purged" in sh.refused("not-found", "inspect", secret.id)["error"]

    sh("export", "all.bundle")
    sh("import", "all.bundle", "--store", "copy")
    for store in (sh.store, sh.directory / "copy"):
        with cell.open(store) as node:
            with pytest.raises(cell.Conflict):
                node.cell(fork.id).submit(1, nonce=marker)
            with pytest.raises(cell.Conflict):
                node.create("push(~mem, host(event))", initial=[], allow=["host"], name=f"{marker}-name", nonce="n")
            assert (node.cell(fork.id).submit(1).status, node.verify().ok) == ("awaiting-executor", True)


def test_purge_waits_for_messages_to_others():
    node = cell.testing.Node()
    target = node.create(COUNTER, name="target")
    sender = node.create('send("target", 5, {after: 10}); send(~self, 0, {after: 999}); 0', allow=["send"])
    sender.submit(0)
    sender.retire()
    with pytest.raises(cell.Lifecycle, match="not delivered"):
        sender.purge()
    node.advance(10)
    sender.purge()
    assert (target.inspect().state, node.verify().cells) == (5, 1)
    unsent = node.create('send("target", 5, {after: 10}); 0', allow=["send"])
    unsent.submit(0)
    unsent.retire()
    unsent.purge(drop_messages=True)
    node.advance(10)
    assert (target.inspect().state, node.verify().cells) == (5, 1)
