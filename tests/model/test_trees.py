"""Equal nouns have one particle, however they were built. Plain Python is the oracle."""

import random

import pytest

from cell_model import (
    INLINE_BYTES,
    Chunks,
    Tree,
    TreeList,
    TreeMap,
    TreeText,
    check_frozen,
    diff,
    freeze,
    measure,
    pack,
    particle,
    plain,
    reachable,
    unpack,
)
from cell_model.chunks import MOST_HELD_BYTES


class Disk:
    """Stores nouns as the engine does, and counts the traffic."""

    def __init__(self):
        self.stored, self.reads, self.written = {}, 0, 0
        self.chunks = Chunks(self.read)

    def read(self, name):
        self.reads += 1
        return self.stored.get(name)

    def save(self, value):
        frozen = freeze(value, self.chunks, 1 << 30)
        self.written = sum(map(len, self.chunks.fresh.values()))
        self.stored.update(self.chunks.fresh)
        self.chunks.fresh.clear()
        return frozen

    def reload(self, frozen):
        self.chunks, self.reads = Chunks(self.read), 0
        return unpack(pack(frozen), self.chunks)


def item(rng):
    match rng.randrange(40):
        case 0:
            return [rng.random() for _ in range(rng.randrange(100, 130))]  # either side of the inline threshold
        case 1:
            return {"text": "é" * rng.randrange(500, 520), "deep": [[{}]]}
        case 2 | 3 | 4:
            return rng.choice([None, True, 1, 1.0, -0.0, 2**200, "", []])
    return rng.randrange(10 ** rng.randrange(1, 12))


def key(rng):
    return rng.choice(["k", "é", "\uffff", "😀"] * 12 + ["L" * 1019, "M" * 300]) + str(rng.randrange(1500))


def span(rng, length):
    if rng.random() < 0.1:
        return sorted((rng.randint(0, length), rng.randint(0, length)))
    return rng.randint(0, 3), max(length - rng.randint(0, 3), 0)


def edit_list(rng, tree, model):
    tree = tree if isinstance(tree, Tree) else TreeList.of(tree)
    (start, stop), at, new = span(rng, len(model)), rng.randint(0, len(model)), item(rng)
    match rng.randrange(6):
        case 0 if at < len(model):
            assert pack(plain(tree[at])) == pack(plain(model[at]))
            return tree.set(at, new), [*model[:at], new, *model[at + 1 :]]
        case 1:
            return tree.slice(start, stop), model[start:stop]
        case 2:
            run = [rng.choice([0, new])] * 20 + [0] * rng.choice([0, 0, 3000])
            return tree.slice(0, at).concat(run).concat(tree.slice(at, len(model))), model[:at] + run + model[at:]
        case 3 if len(model) < 2500:
            return tree.concat(tree), model + model
    return tree.push(new), [*model, new]


def edit_map(rng, tree, model):
    tree, model = tree if isinstance(tree, Tree) else TreeMap.of(tree), dict(model)
    if rng.random() < 0.4:
        keys, at = sorted(model), rng.choice([0, rng.randint(0, len(model))])
        for gone in [key(rng), *keys[at : at + rng.choice([1, 1, 1, 30, 30, len(keys) - 1])]]:
            assert (gone in tree) == (gone in model)
            tree = tree.remove(gone)
            model.pop(gone, None)
        return tree, model
    for _ in range(rng.choice([1, 1, 150])):
        name, new = key(rng), item(rng)
        assert plain(tree.get(name, "absent")) == model.get(name, "absent")
        tree, model[name] = tree.set(name, new), new
    return tree, model


def words(rng, count):
    return "".join(rng.choices("abcdefg é€😀\n", k=count))


def edit_text(rng, tree, model):
    tree = tree if isinstance(tree, Tree) else TreeText.of(tree)
    (start, stop), new = span(rng, len(model)), rng.choice([words(rng, 5), words(rng, 3000), "😀" * 1500])
    match rng.randrange(4):
        case 0:
            return TreeText.of(tree.slice(start, stop)), model[start:stop]
        case 1:
            return TreeText.of(new).concat(tree), new + model
        case 2 if len(model) < 20_000:
            return tree.concat(tree), model + model
    return tree.concat(new), model + new


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("edit", "start"),
    [
        (edit_list, lambda rng: [item(rng) for _ in range(1000)]),
        (edit_map, lambda rng: {key(rng): item(rng) for _ in range(500)}),
        (edit_text, lambda rng: words(rng, 20_000)),
    ],
)
@pytest.mark.soak
def test_any_way_of_building_gives_one_particle(edit, start, seed):
    rng, disk, proven = random.Random(seed), Disk(), set()
    value = model = start(rng)
    for _ in range(40):
        value, model = edit(rng, value, model)
        assert len(value) == len(model)
        if rng.random() < 0.5:
            assert measure(value) == measure(model)
            value = disk.save({"nested": [value]})
            assert particle(value) == particle({"nested": [model]})
            check_frozen(value, proven)
            value = (disk.reload(value) if rng.random() < 0.4 else value).get("nested")[0]
    assert pack(plain(value)) == pack(plain(model))


def test_a_tree_that_shrinks_becomes_inline_again():
    disk, model = Disk(), {f"key{i:03}": i for i in range(300)}
    value = disk.save(model)
    while isinstance(value, Tree):
        assert measure(model)[0] > INLINE_BYTES
        value = disk.save(value.remove(model.popitem()[0]))
        assert particle(value) == particle(model)
    assert value == model
    assert measure(model)[0] <= INLINE_BYTES


def test_every_prefix_and_suffix_is_canonical():
    disk, model = Disk(), [f"{i:0150}" for i in range(150)]
    whole = disk.save(model)
    for at in range(len(model) + 1):
        assert particle(whole.slice(0, at)) == particle(model[:at])
        assert particle(whole.slice(at, 150)) == particle(model[at:])


@pytest.mark.parametrize(
    ("start", "change"),
    [
        (lambda: {f"key{i}": i for i in range(100_000)}, lambda tree, i: tree.set(f"key{i * 997}", -i)),
        (lambda: {f"key{i}": i for i in range(100_000)}, lambda tree, i: tree.set(f"key{i * 997}x", i)),
        (lambda: list(range(100_000)), lambda tree, i: tree.push(i)),
        (lambda: list(range(100_000)), lambda tree, i: tree.slice(1, len(tree))),
        (lambda: [0] * 100_000, lambda tree, i: tree.push(0)),
        (lambda: random.Random(0).choices([True, False], k=100_000), lambda tree, i: tree.slice(1, len(tree))),
        (lambda: words(random.Random(0), 500_000), lambda tree, i: tree.concat(f"line {i}\n")),
    ],
    ids=["update", "insert", "append", "dequeue", "zeros", "bits", "text"],
)
@pytest.mark.soak
def test_a_small_change_reads_and_writes_a_few_kilobytes(start, change):
    disk, written = Disk(), []
    value = disk.save(start())
    for i in range(50):
        value = disk.save(change(disk.reload(value), i))
        written.append(disk.written)
        assert disk.reads <= 16
    assert sum(written) / len(written) < 5000
    assert max(written) < 12_000


@pytest.mark.parametrize(
    "value",
    [
        lambda: [0] * 100_000,
        lambda: "a" * 300_000,
        lambda: {"k" * 50_000 + str(i): i for i in range(10)},
        lambda: {f"{i:01020}": "v" * 1020 for i in range(300)},
    ],
    ids=["zeros", "one letter", "huge keys", "largest inline entries"],
)
def test_degenerate_content_has_bounded_chunks(value):
    disk, model = Disk(), value()
    frozen = disk.reload(disk.save(model))
    assert max(map(len, disk.stored.values())) < 4200
    assert set(check_frozen(frozen)) == set(disk.stored)
    assert plain(frozen) == model


def test_a_long_key_is_not_written_again():
    disk, name = Disk(), words(random.Random(0), 100_000)
    tree = disk.reload(disk.save({name: 1, "z": 2}))
    changed = disk.save(tree.set(name, 3))
    assert disk.written < 200
    assert list(changed.items()) == sorted({name: 3, "z": 2}.items())


def test_a_full_walk_does_not_pin_the_tree():
    disk = Disk()
    tree = disk.reload(disk.save([f"{i:0900}" for i in range(2 * MOST_HELD_BYTES // 900)]))
    assert sum(1 for _ in tree) == len(tree)
    assert 0 < tree.root.chunks.held_bytes <= MOST_HELD_BYTES
    disk.reads = 0
    assert tree[0] == "0" * 900
    assert disk.reads > 0


def test_replaced_nodes_stop_counting_as_held():
    chunks = Chunks()
    tree = freeze(list(range(2000)), chunks)
    for n in range(500):
        tree = freeze(tree.set(n, -n), chunks)
    assert chunks.held_bytes < sum(map(len, chunks.fresh.values())) / 5


def test_a_tree_from_another_space_is_copied():
    here, there = Disk(), Disk()
    model = {f"{i}" + "k" * 1100 * (i % 50 == 0): list(range(i)) for i in range(500)}
    foreign = there.reload(there.save(model))
    there.reads = 0
    assert particle([foreign]) == particle([model])
    assert there.reads == 0
    unstored = freeze("text " * 1000, Chunks())
    copied = here.save([foreign.set("new", 1), unstored])
    there.stored.clear()
    assert plain(copied) == plain(here.reload(copied)) == [{**model, "new": 1}, "text " * 1000]


def test_a_discarded_freeze_leaves_its_input_unsealed():
    disk, tree = Disk(), TreeList.of(range(5000))
    freeze(tree, disk.chunks)
    disk.chunks.fresh.clear()
    assert plain(disk.reload(disk.save(tree))) == list(range(5000))


def test_reachable_gives_each_chunk_once():
    disk, row = Disk(), list(range(2000))
    frozen = disk.reload(disk.save({"a": row, "b": [row, "x" * 5000]}))
    assert sorted(reachable(("a record", frozen))) == sorted(disk.stored.items())


def changes(before, after):
    chunks = Chunks()
    found = diff(freeze(before, chunks), freeze(after, chunks))
    return [(each.path, each.change, plain(each.before), plain(each.after)) for each in found]


def test_diff_names_each_changed_path():
    assert changes({"a": 1, "b": [1, 2], "c": 0}, {"a": 1.0, "b": [1, 3, 4], "d": None}) == [
        (("a",), "changed", 1, 1.0),
        (("b", 1), "changed", 2, 3),
        (("b", 2), "added", None, 4),
        (("c",), "removed", 0, None),
        (("d",), "added", None, None),
    ]
    row = list(range(5000))
    assert changes(row, row) == []
    assert changes(row, row[1:]) == [((0,), "removed", 0, None)]
    assert changes(row, [*row, 7]) == [((5000,), "added", None, 7)]
    assert changes(row, [*row[:900], "x", *row[900:]]) == [((900,), "added", None, "x")]
    assert changes(row, [*row[:900], "x", *row[901:]]) == [((900,), "changed", 900, "x")]
    assert len(changes([], row)) == 5000
    assert changes([], {}) == [((), "changed", [], {})]


def test_diff_of_maps_agrees_with_plain_python():
    rng = random.Random(1)
    after = {key(rng): rng.randrange(9) for _ in range(800)}
    for _ in range(10):
        before = after
        after = {k: v for k, v in before.items() if rng.random() < 0.99} | {key(rng): 9 for _ in range(8)}
        differing = [k for k in sorted(before | after) if before.get(k) != after.get(k)]
        assert [(path, old, new) for path, _, old, new in changes(before, after)] == [
            ((k,), before.get(k), after.get(k)) for k in differing
        ]


def test_diff_skips_shared_chunks():
    disk = Disk()
    before = disk.save({f"key{i}": i for i in range(30_000)})
    before, after = disk.reload([before, disk.save(before.set("key777", None))])
    assert [each.path for each in diff(before, after)] == [("key777",)]
    assert disk.reads <= 16
