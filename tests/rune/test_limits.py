"""Budgets: runaway programs end in `limit`, ordinary work fits, and large states are read only where they are used."""

import pytest

from cell_model import Chunks, freeze, pack, unpack
from cell_model.errors import Corrupt
from cell_rune import Machine, Subject
from cell_rune.compiler import compile_source
from rune.driver import run

SHARED = "let x = [0]; for i in range(100) { rebind x = [x, x]; }"
DEEP = "let x = []; for i in range(5000) { rebind x = [x]; }"

RUNAWAYS = [
    'let s = "a"; while true { rebind s = s + s; }',
    'let s = "aaaa"; while true { rebind s = replace(s, "a", s); }',
    'let s = "ab"; while true { rebind s = join(split(s, ""), s); }',
    'while true { send("a", 1); }',
    "while true { try { 1 / 0 } catch e { } }",
    "let x = push(range(10000), len); while true { try { emit(x) } catch e { } }",
    "let f = len; while true { let g = f; rebind f = fn() { g }; }",
    "host.all(range(100000))",
    *(f"{SHARED} {use}" for use in ("x == x", "hash(x)", "to_json(x)", "sort([x, x])", "contains([x], x)", "fail(x)")),
]

NAMED = [
    (f"{SHARED} try {{ emit(x); 0 }} catch e {{ 0 }}", "16 MiB"),
    (f"{SHARED} x", "1 GiB"),
    (f"{SHARED} host(1); len(x)", "1 GiB"),
    *((f"{DEEP} try {{ {use} }} catch e {{ 0 }}", "200 levels") for use in ("x", "to_json(x)", "hash(x)", "host(x)")),
    ("fn f() { try { f() } catch e { 0 } } f()", "256"),
    ("fn f(n) { if n == 200 { host(1); } if n == 257 { 0 } else { f(n + 1) } } f(1)", "256"),
]


@pytest.mark.parametrize("source", RUNAWAYS)
def test_runaways_run_out_of_steps(source):
    assert run(source, fuel=300_000).code == "limit"


@pytest.mark.parametrize(("source", "limit"), NAMED)
def test_a_passed_limit_is_named_and_cannot_be_caught(source, limit):
    stop = run(source).stop
    assert stop.code == "limit"
    assert limit in stop.reason


@pytest.mark.soak
def test_a_state_that_is_cheap_to_build_and_dear_to_store_is_refused_and_leaves_no_chunks():
    machine, chunks = Machine(compile_source("let x = range(400); map(range(40_000), fn(_) { x })")), Chunks()
    stop = machine.start(Subject(0, 0, "", "", None, 0), 500_000, (), chunks)
    assert (stop.code, chunks.fresh) == ("limit", {})
    assert "new storage" in stop.reason


def test_versions_of_a_list_are_sealed_together_as_each_would_be_alone():
    source = "let x = range(30_000); map(range(40), fn(i) { let y = x; rebind y[i * 700] = -1; slice(y, i) })"
    versions = [[-1 if n == i * 700 else n for n in range(i, 30_000)] for i in range(40)]
    assert pack(run(source).stop.state) == pack(freeze([freeze(each, Chunks()) for each in versions], Chunks()))


def test_the_deepest_value_can_leave_the_deepest_call():
    source = """let x = 0; for i in range(200) { rebind x = {k: x}; }
        fn f(n) { if n == 0 { host(x) == from_json(to_json(x)) && len(hash(x)) == 64 } else { f(n - 1) } } f(255)"""
    assert run(source).state is True


def test_ordinary_work_fits_the_default_budget():
    loop = "let t = 0; let i = 0; while i < 1_000_000 { if i % 2 == 0 { rebind t = t + i; } rebind i = i + 1; } t"
    assert run(loop).state == sum(range(0, 1_000_000, 2))
    bulk = "[sum(~mem), sum(map(~mem, fn(x) { x * 2 })), sort(~mem)[0], sort_by(~mem, fn(x) { -x })[0]]"
    assert run(bulk, mem=list(range(100_000))).state == [4_999_950_000, 9_999_900_000, 0, 99_999]


def test_a_large_state_is_read_only_along_the_paths_that_are_used():
    mem = {"m": {f"k{n}": n for n in range(30_000)}, "xs": list(range(100_000)), "s": "abcdefg" * 100_000}
    trip = run(
        """let next = ~mem;
        rebind next.m.k7 = get(next.m, "k8", 0) + len(next.m);
        rebind next.m = {..remove(next.m, "k9"), new: has(next.m, "k9")};
        rebind next.xs = slice(push(next.xs, 1) + [2], 1, len(next.xs) + 2);
        rebind next.s = next.s + slice(next.s, 0, 2);
        reply([next.m.k7, next.m.new, next.xs[0], next.xs[-1], next.s[-1]]);
        next""",
        mem=mem,
    )
    assert trip.stop.reply == [30_008, True, 1, 2, "b"]
    assert trip.chunks_read < 50
    assert trip.steps < 400


def test_a_missing_chunk_is_not_a_fault():
    lost = Chunks()
    mem = unpack(pack(freeze(list(range(5000)), Chunks())), lost)
    with pytest.raises(Corrupt):
        Machine(compile_source("try { ~mem[0] } catch e { 0 }")).start(Subject(mem, 0, "", "", None, 0), 99, (), lost)
