"""Damaged or forged bytes are Corrupt, and never any other error."""

import random

import msgpack
import pytest

from cell_model import Chunks, check_frozen, digest, freeze, pack, particle, plain, unpack
from cell_model.errors import Corrupt

LIST, MAP = 1, 2


def forge(kind, level, data, count, size, depth=0, beside=None):
    """A tree whose root chunk has these bytes, under their true particle."""
    reference = msgpack.ExtType(kind, pack((level, digest(data), count, size, depth)))
    return unpack(pack(reference), Chunks({**(beside or {}), digest(data): data}.get))


def test_a_missing_or_altered_chunk():
    chunks = Chunks()
    data = pack(freeze(list(range(3000)), chunks))
    victim = next(iter(chunks.fresh))
    for replacement, message in [(None, "missing"), (chunks.fresh[victim] + b"\0", "damaged")]:
        for use in (plain, check_frozen):
            with pytest.raises(Corrupt, match=message):
                use(unpack(data, Chunks({**chunks.fresh, victim: replacement}.get)))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xc1",
        b"\x92\x01",
        b"\x01\x01",
        b"\xa1\xff",
        b"\xd4\x09\x00",
        b"\xd4\x01\x00",
        b"\x91" * 5000,
        b"\xdd\xff\xff\xff\xff",
    ],
    ids=range(9),
)
def test_malformed_bytes(data):
    with pytest.raises(Corrupt):
        unpack(data, Chunks())


@pytest.mark.parametrize("value", [{"b": 1, "a": 2}, float("nan"), b"", {b"a": 1}, 2**256, ["x" * 2000], [0] * 2000])
def test_an_inline_value_that_freeze_would_not_make(value):
    with pytest.raises(Corrupt):
        check_frozen(unpack(pack(value), Chunks()))


def test_a_tree_of_the_wrong_shape():
    items = list(range(1000, 3000))
    one_leaf = forge(LIST, 0, pack((LIST, 0, items)), 2000, 6000)
    assert plain(one_leaf) == items
    with pytest.raises(Corrupt, match="does not end"):
        check_frozen(one_leaf)
    with pytest.raises(Corrupt, match="not inline"):
        check_frozen(forge(LIST, 0, pack((LIST, 0, [1])), 1, 1))


def test_a_reference_that_understates_its_size():
    chunks = Chunks()
    root = freeze(list(range(3000)), chunks).root
    with pytest.raises(Corrupt, match="reference"):
        check_frozen(forge(LIST, root.level, chunks.fresh[root.particle], 3000, root.size - 1, 0, chunks.fresh))


def test_keys_that_overlap_between_chunks():
    def leaf(*keys):
        pairs = [(keys[0], 0), (keys[1], "v" * 1000)]
        data = pack((MAP, 0, pairs))
        return data, (digest(data), 2, 1008, 0, keys[0])

    def tree(*leaves):
        beside = {digest(data): data for data, _ in leaves}
        return forge(MAP, 1, pack((MAP, 1, [stub for _, stub in leaves])), 4, 2016, 0, beside)

    with pytest.raises(Corrupt, match="out of order"):
        check_frozen(tree(leaf("a", "c"), leaf("b", "d")))


@pytest.mark.parametrize(
    "value",
    [list(range(1500)), {f"k{i}": [i] for i in range(400)}, "é" * 3000, {"k" * 2000: 2**100, "l": ["x" * 2000, 1.5]}],
    ids=["list", "map", "text", "leaf"],
)
def test_a_mutated_chunk_is_corrupt_or_a_canonical_noun(value):
    rng, chunks = random.Random(0), Chunks()
    root = freeze(value, chunks).root
    refused = 0
    for _ in range(300):
        data = bytearray(chunks.fresh[root.particle])
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 2])] = rng.randbytes(1)
        tree = forge(root.kind, root.level, bytes(data), root.count, root.size, root.depth, chunks.fresh)
        try:
            check_frozen(tree)
        except Corrupt:
            refused += 1
        else:
            assert particle(tree) == particle(plain(tree))
    assert refused > 200


def test_checking_a_history_reads_only_what_changed():
    chunks, proven = Chunks(), set()
    first = freeze({f"key{i}": i for i in range(10_000)}, chunks)
    assert len(check_frozen(first, proven)) == len(chunks.fresh)
    assert 0 < len(check_frozen(freeze(first.set("key5", 0), chunks), proven)) < 10
