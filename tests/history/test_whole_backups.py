"""A backup that is restored whole: with its keys, and with nothing to do for the cells that had finished."""

import pytest

import cell
from cell.backup import frames
from cell.client.session import Session
from cell.holder.holder import Holder
from cell.stores.memory import MemoryStore
from cell_engine.commands.access import CreateKey, FindKey, ListKeys, RevokeKey, SigningKey
from cell_engine.commands.tenants import AllowActs, ListTerms

SEED = bytes(range(32))


def ask(node, command):
    return node._drive(node._session.ask(command))


def access(node):
    return ask(node, ListKeys()).api_keys, ask(node, ListTerms()).tenants, ask(node, SigningKey()).seed


@pytest.fixture
def original():
    node = cell.testing.Node()
    ask(node, SigningKey(SEED))
    for tenant in ("acme", "other"):
        own = cell.Node(Session(node._session.link, tenant, owns_link=False))
        ask(own, CreateKey(f"of-{tenant}", tenant.encode(), "admin", None))
        ask(own, AllowActs(["charge"], 77))
    ask(node, RevokeKey("of-other"))
    return node


def test_keys_move_only_if_both_sides_ask(original, node, tmp_path):
    nothing = access(node)
    original.export(plain := tmp_path / "plain")
    original.export(whole := tmp_path / "whole", with_keys=True)
    assert SEED not in plain.read_bytes() and "access" not in node.import_(plain, with_keys=True)
    assert node.import_(whole).access == "left-out" and access(node) == nothing
    assert node.import_(whole, with_keys=True).access == "restored" and access(node) == access(original)
    assert ask(node, FindKey("of-acme", b"acme")).key and not ask(node, FindKey("of-other", b"other")).key


def test_an_import_never_loosens_what_the_store_has(original, tmp_path):
    original.export(whole := tmp_path / "whole", with_keys=True)
    ask(original, RevokeKey("of-acme"))
    original.import_(whole, with_keys=True)
    assert not ask(original, FindKey("of-acme", b"acme")).key
    ask(other := cell.testing.Node(), SigningKey(bytes(32)))
    with pytest.raises(cell.Conflict, match="signed with another key"):
        other.import_(whole, with_keys=True)
    assert ask(other, ListKeys()).api_keys == []


def test_a_tenant_takes_only_its_own_and_a_credential_takes_none(original, tmp_path):
    link, path = original._session.link, tmp_path / "acme"
    cell.Node(Session(link, "acme", owns_link=False)).export(path, with_keys=True)
    (restored := cell.testing.Node()).import_(path, with_keys=True)
    keys, terms, seed = access(restored)
    assert [key.id for key in keys] == ["of-acme"] and [row.tenant for row in terms] == ["acme"] and seed is None
    confined = cell.Node(Session(link, "acme", owns_link=False, confined=True))
    for move in (confined.export, confined.import_, cell.Node(Session(Holder(MemoryStore()), "other")).import_):
        with pytest.raises(cell.Denied):
            move(path, with_keys=True)


@pytest.mark.parametrize("frame", [("key", "id", b"\x01"), ("terms", "acme", b"\xc1"), ("signing key", b"short")])
def test_a_malformed_key_is_refused(frame, tmp_path):
    with open(tmp_path / "bundle", "wb") as file:
        bundle = frames.Writer(file)
        bundle.write(*frame)
        bundle.write("end")
    with pytest.raises(cell.Corrupt, match="malformed"):
        cell.testing.Node().import_(tmp_path / "bundle", with_keys=True)


def test_the_command_line_restores_a_key(sh):
    sh("key", "create", "--tenant", "acme")
    sh("export", "backup.bundle", "--with-keys")
    sh("import", "backup.bundle", "--with-keys", "--store", "restored")
    assert sh("key", "list", "--store", "restored") == sh("key", "list")


def test_finished_cells_need_no_attention(tmp_path):
    node, later = cell.testing.Node(), "{after: 9_000_000}"
    node.create("event", name="log")
    node.deploy(f"workflow; send(~self, 0, {later}); receive {{ x => x }}", name="order", allow=["send"])
    node.start("order", "1", 1).submit("paid")
    for name, target in (("reminded", "~self"), ("owing", '"log"')):
        actor = node.create(f"send({target}, 0, {later}); 0", allow=["send"], name=name)
        actor.submit(1)
        actor.retire()
    node.export(tmp_path / "bundle")
    restored = cell.testing.Node()
    assert restored.import_(tmp_path / "bundle").paused == [node.cell("owing").id]
    assert restored.cell("order/1").inspect().head == node.cell("order/1").inspect().head
    assert restored.faults() == [] and restored.verify().ok
