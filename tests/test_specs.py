"""specs/store.md says what the code does."""

import re

import msgpack
from blake3 import blake3

import cell
from cell_model.records import KINDS, LAYOUTS
from support import COUNTER, ROOT

SPEC = (ROOT / "specs" / "store.md").read_text()


def test_the_vectors_follow_from_the_text_and_match_the_product():
    vectors = dict(re.findall(r"^\| (\w+) \| `([0-9a-f]{64})` \|$", SPEC, re.MULTILINE))
    source = blake3(COUNTER.encode()).digest()
    id = blake3(msgpack.packb(["cell", "local", source, 0, {}, None, "n"])).digest()
    event = blake3(msgpack.packb([id, "event", "local", "e", 7, None, False, None])).digest()
    assert vectors == {"source": source.hex(), "cell": id.hex(), "event": event.hex()}
    counter = cell.testing.Node().create(COUNTER, nonce="n")
    assert (counter.id, counter.submit(7, nonce="e").event) == (id.hex(), event.hex())


def test_the_table_of_records_has_every_field_in_order():
    rows = dict(re.findall(r"^\| `(\w+)` \| ([\w*,\[\] ]+) \|", SPEC.partition("### Test vectors")[0], re.MULTILINE))
    listed = {tag: tuple(re.sub(r"[*\[\]]", "", fields).split(", ")) for tag, fields in rows.items() if tag in KINDS}
    assert listed == {tag: kind._fields for tag, kind in KINDS.items()}
    for kind, layout in LAYOUTS.items():
        assert rows[layout.tag].count("[") == len(kind._fields) - layout.always_written
