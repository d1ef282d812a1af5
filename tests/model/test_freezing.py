"""What is a noun, what is refused, and what survives storage."""

import inspect
import sys
from collections import Counter
from enum import IntEnum

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell_model import Chunks, TreeList, TreeMap, check_frozen, diff, freeze, measure, pack, particle, plain, unpack
from cell_model.errors import Invalid, Limit
from cell_model.jsontext import parse_json, to_json
from cell_model.limits import INTEGER_BOUND, STATE_BYTES, VALUE_BYTES

texts = st.text() | st.builds(str.__mul__, st.text(max_size=3), st.integers(0, 2000))
integers = st.integers(1 - INTEGER_BOUND, INTEGER_BOUND - 1)
nouns = st.recursive(
    st.none() | st.booleans() | integers | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=20,
)


@given(nouns)
def test_a_noun_survives_storage_and_json_with_its_types(value):
    chunks = Chunks()
    data = pack(freeze(value, chunks))
    loaded = unpack(data, Chunks(chunks.fresh.get))
    assert repr(plain(loaded)) == repr(parse_json(to_json(loaded))) == repr(plain(value))
    assert plain(loaded) == value
    assert measure(loaded) == measure(value)
    assert measure(value)[0] == len(pack(plain(value)))
    assert set(check_frozen(loaded)) == set(chunks.fresh)


def test_size_is_the_packed_length_at_each_width():
    edges = [sign * 2**bits + step for bits in (5, 7, 8, 15, 16, 31, 32, 63) for sign in (1, -1) for step in (-1, 0)]
    lengths = (15, 16, 31, 32, 255, 256, 65535, 65536)
    for value in [*edges[:-2], 2**64 - 1, *("x" * n for n in lengths), *([0] * n for n in lengths)]:
        assert measure(value)[0] == len(msgpack.packb(value))
    assert measure(2**64)[0] == measure(-(2**63) - 1)[0] == len(pack(2**64))


def test_particles_are_exact_about_type():
    values = [1, 1.0, True, "1", [1], 0, 0.0, -0.0, False, None, "", [], {}]
    assert len(set(map(particle, values))) == len(values)


def test_keys_are_in_code_point_order():
    keys = ["", "A", "a", "é", "\uffff", "😀"]
    assert list(freeze(dict.fromkeys(reversed(keys)), Chunks())) == keys
    assert list(freeze(dict.fromkeys(reversed(keys), "x" * 500), Chunks()).keys()) == keys


def test_the_result_shares_no_container_with_the_input():
    inner = [1]
    small, large = freeze({"a": inner}, Chunks()), freeze([inner] * 2000, Chunks())
    inner.append(2)
    assert (small, large[0]) == ({"a": [1]}, [1])


def test_a_dict_subclass_is_a_map():
    assert type(freeze(Counter("aab"), Chunks())) is dict
    assert particle(Counter("aab")) == particle({"a": 2, "b": 1})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (float("nan"), "the event is nan"),
        ({"a": [0, {"b c": float("inf")}]}, r'the event at \.a\[1\]\["b c"\] is inf'),
        ([(1, 2)], r"at \[0\] is of type tuple"),
        ({"a": b""}, r"at \.a is of type bytes"),
        (IntEnum("Colour", "red").red, "is of type Colour"),
        ({"a": {1: 2}}, r"at \.a has a key of type int"),
        (["\ud800"], r"lone surrogate U\+D800"),
        ({"\udc00": 1}, r"lone surrogate U\+DC00"),
        (TreeList.of(range(1000)).set(700, print), r"at \[700\] is of type builtin"),
        (TreeMap.of({"f": print}), r"at \.f is of type builtin"),
    ],
)
def test_a_refusal_says_where(value, message):
    with pytest.raises(Invalid, match=message) as refusal:
        freeze(value, Chunks(), what="the event")
    str(refusal.value).encode()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_integer_limit(sign):
    assert unpack(pack(freeze(sign * (INTEGER_BOUND - 1), Chunks())), Chunks()) == sign * (INTEGER_BOUND - 1)
    with pytest.raises(Limit, match=r"2\^256"):
        freeze([sign * INTEGER_BOUND], Chunks())


def test_the_size_limit():
    chunks = Chunks()
    with pytest.raises(Limit, match="16 MiB"):
        freeze("x" * (VALUE_BYTES - 4), chunks)
    assert not chunks.fresh
    largest = freeze("x" * (VALUE_BYTES - 5), chunks)
    assert freeze(largest, chunks) is largest
    with pytest.raises(Limit, match="16 MiB"):
        freeze([largest], chunks)


def test_sharing_is_counted_in_full_and_walked_once():
    value, tree = [0], TreeList.of([0])
    for doubling in range(1, 101):
        value, tree = [value, value], tree.concat(tree)
        if doubling == 28:
            assert measure(freeze(value, Chunks(), STATE_BYTES)) == (3 * 2**28 - 1, 29)
    assert measure(tree) == (2**100 + 5, 1)
    for huge in (value, tree):
        with pytest.raises(Limit, match="1 GiB"):
            freeze(huge, Chunks(), STATE_BYTES)


def test_a_cycle_is_too_deep():
    value = []
    value += [value, value]
    with pytest.raises(Limit, match="nested deeper"):
        freeze(value, Chunks())


def nest(wrap, levels, value):
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize("core", ["x", "x" * 2000], ids=["inline", "trees"])
@pytest.mark.parametrize(
    "wrap", [lambda x: [x], lambda x: {"k": x}, lambda x: TreeList.of([x]), lambda x: TreeMap.of({"k": x})]
)
def test_the_depth_limit_holds_from_deep_in_the_stack(wrap, core):
    def work():
        chunks, value = Chunks(), nest(wrap, 200, core)
        loaded = unpack(pack(freeze(value, chunks)), Chunks(chunks.fresh.get))
        check_frozen(loaded)
        assert measure(loaded)[1] == 200
        assert particle(parse_json(to_json(loaded))) == particle(plain(loaded)) == particle(value)
        assert len(next(diff(loaded, freeze(nest(wrap, 200, 1), chunks))).path) == 200
        for deeper in (wrap(value), wrap(loaded)):
            with pytest.raises(Limit, match="200"):
                freeze(deeper, chunks)
            assert measure(freeze(deeper, chunks, depth=201))[1] == 201

    def descend(frames):
        return descend(frames - 1) if frames else work()

    descend(sys.getrecursionlimit() - 600 - len(inspect.stack(0)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1, NaN]", "line 1, column 5: NaN is not a finite"),
        ('["NaN",\r\n -Infinity]', "line 2, column 2: -Infinity"),
        ("[1.5, 1e999]", "column 7: 1e999"),
        ('{"a": {"a": 1, "b": 2}, "b": 1, "\\u0061": 2}', "column 33: the key .* is repeated"),
        ('["\\ud83d\\ude00", "\\ud83d"]', "column 18: .* lone surrogate"),
        ("[1,,]", "column 4"),
        ("", "column 1"),
        ("1 2", "column 3"),
    ],
)
def test_bad_json_is_refused_with_its_position(text, message):
    with pytest.raises(Invalid, match=message):
        parse_json(text)


@pytest.mark.parametrize(
    "text", ["[" * 201 + "]" * 201, "[" * 200_000, str(INTEGER_BOUND), "9" * 100_000], ids=lambda text: len(text)
)
def test_json_past_a_limit(text):
    with pytest.raises(Limit):
        parse_json(text)


def test_json_is_compact_sorted_and_unescaped():
    assert to_json(parse_json('\ufeff{"é": 1.0, "a": [true, null, -0.0]}\r\n')) == '{"a":[true,null,-0.0],"é":1.0}'
