"""The vectors of specs/nouns.md are frozen, and its rules, followed naively, give the same bytes."""

import json
import re
from pathlib import Path

import msgpack
import pytest
from blake3 import blake3

from cell_model import Chunks, freeze, measure, pack, particle

SPEC = (Path(__file__).parents[2] / "specs" / "nouns.md").read_text(encoding="utf-8")
ENCODINGS = re.findall(r"^\| `(.+)` \| `([0-9a-f]+)` \|$", SPEC, re.MULTILINE)
PARTICLES = re.findall(r"^\| `(.+)` \| (\d+) \| (\d+) \| `([0-9a-f]{64})` \|$", SPEC, re.MULTILINE)
TABLE = blake3(b"cell chunk boundaries").digest(256)


def test_the_vectors_are_found():
    assert len(ENCODINGS) >= 10
    assert len(PARTICLES) >= 10


@pytest.mark.parametrize(("text", "expected"), ENCODINGS)
def test_encoding(text, expected):
    assert pack(freeze(json.loads(text), Chunks())).hex() == expected


@pytest.mark.parametrize(("expression", "size", "count", "expected"), PARTICLES)
def test_particle(expression, size, count, expected):
    value, chunks = eval(expression), Chunks()
    frozen = freeze(value, chunks)
    assert (measure(frozen)[0], len(chunks.fresh), particle(frozen).hex()) == (int(size), int(count), expected)
    assert blake3(msgpack.packb(stored(value))).hexdigest() == expected


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


def size(value):
    return len(msgpack.packb(value))


def runs(entries, encode, fewest):
    """Cut a level, hashing each chunk's bytes afresh."""
    run, data = [], b""
    for entry in entries:
        run.append(entry)
        data += encode(entry)
        if len(run) >= fewest and (len(data) >= 2048 or (len(data) >= 384 and 0 in hashes(data)[383:])):
            yield run
            run, data = [], b""
    if run:
        yield run


def hashes(data):
    bits = int.from_bytes(data.translate(TABLE), "little")
    for shift in (9, 19, 37, 71):
        bits ^= bits << shift
    return (bits & ((1 << 8 * len(data)) - 1)).to_bytes(len(data), "little")


def stored(value):
    if size(value) <= 1024:
        if isinstance(value, dict):
            return {key: stored(value[key]) for key in sorted(value)}
        return [stored(item) for item in value] if isinstance(value, list) else value

    def stub(level, entries, *facts):
        return [blake3(msgpack.packb([kind, level, entries])).digest(), *facts]

    if isinstance(value, str):
        kind, leaves = 3, map("".join, runs(value, str.encode, 1))
        stubs = [stub(0, leaf, len(leaf), len(leaf.encode()), 0) for leaf in leaves]
    elif isinstance(value, list):
        kind, leaves = 1, runs(value, lambda item: msgpack.packb(stored(item)), 1)
        stubs = [stub(0, [*map(stored, leaf)], len(leaf), sum(map(size, leaf)), depth(leaf) - 1) for leaf in leaves]
    else:
        kind, stubs = 2, []
        for leaf in runs(sorted(value.items()), lambda pair: msgpack.packb([*map(stored, pair)]), 1):
            pairs, total = [[*map(stored, pair)] for pair in leaf], sum(size(k) + size(v) for k, v in leaf)
            stubs.append(stub(0, pairs, len(leaf), total, depth(dict(leaf)) - 1, pairs[0][0]))
    level = 0
    while len(stubs) > 1:
        level += 1
        stubs = [
            stub(level, run, sum(s[1] for s in run), sum(s[2] for s in run), max(s[3] for s in run), *run[0][4:])
            for run in runs(stubs, msgpack.packb, 2)
        ]
    return msgpack.ExtType(kind, msgpack.packb([level, *stubs[0][:4]]))
