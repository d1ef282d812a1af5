"""What programs give, and how they fault."""

import json

import pytest

from cell_model import particle
from cell_model.errors import Error
from cell_rune.compiler.builtins import BUILTIN_NAMES
from rune.driver import exact, run

GIVES = [
    ("[1 + 2 * 3 - 4, 7 % 4 * 2, -2 * -3, 1 < 2 == true, !true || true && false]", [3, 6, 6, True, False]),
    ('[len("é😀"), len([1]), len({})]', [2, 1, 0]),
    ("let m = {b: 1, a: 2}; [keys(m), values(m), items(m)]", [["a", "b"], [2, 1], [["a", 2], ["b", 1]]]),
    ('[has({a: null}, "a"), has([1], 1), get({}, "a"), get([5], -1, 0), get([], 0, 9)]', [True, False, None, 5, 9]),
    ('[remove({a: 1}, "a"), remove({a: 1}, "b"), remove([1, 2, 3], -2), push([], 1)]', [{}, {"a": 1}, [1, 3], [1]]),
    ('[slice([1, 2, 3], 1, 9), slice("héllo", 1, -1), slice([1, 2], 1), slice([1], 1, 0)]', [[2, 3], "éll", [2], []]),
    ("[range(2), range(2, 4), range(5, 0, -2), range(-1)]", [[0, 1], [2, 3], [5, 3, 1], []]),
    ('[reverse([1, 2]), reverse("ab"), sort([2, 1.5, 1]), sort(["b", "B"])]', [[2, 1], "ba", [1, 1.5, 2], ["B", "b"]]),
    ('[sort_by(["bb", "a", "aa"], len), sort([[1, 2], [1], [0, 9]])]', [["a", "bb", "aa"], [[0, 9], [1], [1, 2]]]),
    ("[map([-1], abs), filter([1, 2], fn(x) { x > 1 }), fold([3, 9], 5, max), map([[2, 1]], min)]", [[1], [2], 9, [1]]),
    ("[any([], fn(x) { x }), all([]), any([true, 1]), all([1, 2], fn(x) { x < 2 })]", [False, True, True, False]),
    ('[min(2, 1, 3), max(["a", "b"]), sum([]), sum([1, 0.5]), div(7, 2)]', [1, "b", 0, 1.5, 3]),
    ("[round(2.5), round(-2.5), round(0.49999999999999994), round(1.26, 1), round(150, -2)]", [3, -3, 0, 1.3, 200]),
    ('[int(-2.7), int("-012"), float(1), float("1e2")]', [-2, -12, 1.0, 100.0]),
    ('[text(1.0), text("a"), text(null), text([true, "a"])]', ["1.0", "a", "null", '[true,"a"]']),
    ('join(map([null, true, 1, 1.0, "", [], {}, len], type), " ")', "null bool int float text list map function"),
    ('[split("a,,b", ","), split("ab", ""), split("", ",")]', [["a", "", "b"], ["a", "b"], [""]]),
    ('[lower("É"), upper("é"), trim(" a\\n"), replace("aXa", "a", "bb")]', ["é", "É", "a", "bbXbb"]),
    ('[contains("abc", "bc"), contains([1], true), contains({a: 1}, "a")]', [True, False, True]),
    ('[starts_with("ab", "a"), ends_with("ab", "a"), ends_with("ab", "")]', [True, False, True]),
    ('[to_json({b: "é", a: 1.0}), from_json("[1, null]")]', ['{"a":1.0,"b":"é"}', [1, None]]),
    ("hash({a: [1]})", particle({"a": [1]}).hex()),
    ("[bit_and(6, 3), bit_or(6, 3), bit_xor(6, 3), shl(1, 8), shr(-8, 999), shl(0, 999)]", [2, 7, 5, 256, -1, 0]),
    ("[~self, ~origin, ~here, ~now, ~mem]", ["me", "you", None, 1000, 0]),
    ("initial {a: [-1]}; ~mem", {"a": [-1]}),
    ("initial range(2 * 1); let initial = ~mem; initial", [0, 1]),
    ("\ufeff/// Saved on Windows.\r\n\r\n/* a\r\nb */ 1 // one\r\n", 1),
    ("let m = {if: 1, true: 2, let: 3}; [m.if, m.true, m.let]", [1, 2, 3]),
    (
        "[{..{a: 1, b: 2}, a: 3}, {a: 3, ..{a: 1, b: 2}}, [0, ..[1], ..[]]]",
        [{"a": 3, "b": 2}, {"a": 1, "b": 2}, [0, 1]],
    ),
    ("let [a, ..b, {c}] = [1, 2, 3, {c: 4}]; [a, b, c]", [1, [2, 3], 4]),
    ("let n = 0; for [k, v] in items({a: 2}) { rebind n = v } n", 2),
    ('match -1 { 1 => { 0 } -1 => ({}), _ => fail("no") }', {}),
    ("let x = 1; [x, { rebind x = 2; x }, x]", [1, 2, 2]),
    ("let x = 1; match x { _ if { rebind x = 2; false } => 0, y => y }", 1),
    ("let xs = [1]; for i in range(2) { rebind xs = push(xs, xs); } xs", [1, [1], [1, [1]]]),
    ("let rate = 2; let y = f(); fn f() { g() } fn g() { rate } y", 2),
    ("let x = 1; fn f() { x } rebind x = 2; fn g() { [f(), x] } rebind x = 3; g()", [1, 2]),
    ("fn adder(n) { fn add(x) { if x == 0 { n } else { add(x - 1) + 1 } } add } adder(5)(2)", 7),
    ("fn walk(n) { if n == 0 { 0 } else { map([n - 1], walk)[0] + 1 } } walk(255)", 255),
    ("fn f() { return; } let host = 1; [f(), host]", [None, 1]),
    ("while true { return 1; }", 1),
    ("let x = shl(1, 255); for i in [1] { try { rebind x = x * 2; } catch e { } } x", 2**255),
    ("try { fail({a: 1}) } catch why { why }", '{"a":1}'),
    ("try { emit(len); 0 } catch why { why }", "error: the argument of `emit` holds a function, which is not data"),
]

FAULTS = [
    ('{a: 1}.b', 'the map has no key "b"; its keys are "a"'),
    ("null.a", 'reading the key "a" needs a map, but got null'),
    ("[1][1]", "the index 1 is out of range for a list of 1 item"),
    ('1 + "a"', 'but got the int 1 and the text "a"'),
    ("[1] < [2]", "two numbers or two texts"),
    ("len == len", "functions cannot be compared"),
    ("let f = fn(a) { a }; f()", "takes 1 argument, but got 0"),
    ("1(2)", "only a function can be called"),
    ("let [a] = 1; a", "no pattern matches the int 1"),
    ("for x in {} { } 0", "`for` needs a list"),
    ("for x in range(1.0) { } 0", "`range` needs an integer"),
    ("map([], 1)", "`map` needs a function"),
    ("[..1]", "needs a list"),
    ("{..[]}", "needs a map"),
    ("let y = f(); let x = 1; fn f() { x } y", "needs `x`, which had no value yet"),
    ("try { return {a: [len]}; } catch e { 0 }", "the state holds a function at .a[0]"),
    *((source, "overflow") for source in ("shl(1, 256)", "shl(1, shl(1, 99))", "int(1e99)", 'float("1e999")')),
    *((source, "does not spell") for source in ('int("1_0")', 'int("")', 'float("nan")', 'float(" 1")')),
    *((source, "needs all numbers") for source in ('sort([1, "a"])', "sort([true])", "max(1, null)")),
    ("min([])", "an empty list"),
    ("sum([true])", "a list of numbers"),
    ('join([1], "")', "text in each item"),
    ("range(1, 2, 0)", "strides of 0"),
    ("shr(1, -1)", "must not be negative"),
    ("to_json([len])", "holds a function"),
]  # fmt: skip


def test_the_shared_cases(shared):
    cases = list(map(json.loads, shared("rune-cases.jsonl").read_text(encoding="utf-8").splitlines()))
    assert cases
    for case in cases:
        try:
            trip = run(case["source"], case.get("event"), case.get("mem", ...))
            got = trip.code or [trip.state, trip.emitted]
        except Error as error:
            got = error.code
        assert exact(got) == exact(case.get("code") or [case["state"], case.get("emitted", [])]), case["name"]


@pytest.mark.parametrize(("source", "state"), GIVES)
def test_gives(source, state):
    assert exact(run(source).state) == exact(state)


@pytest.mark.parametrize(("source", "words"), FAULTS)
def test_faults(source, words):
    stop = run(source).stop
    assert stop.code == "faulted"
    assert stop.reason.startswith("error: ")
    assert words in stop.reason


def test_a_fault_has_its_place_and_the_emits_before_it():
    trip = run('emit(1);\nfn f(x) {\n  map([x], fail)\n}\nf("no")')
    assert (trip.stop.reason, trip.stop.line, trip.stop.column, trip.emitted) == ("no", 3, 3, [1])


@pytest.mark.parametrize("name", BUILTIN_NAMES)
@pytest.mark.soak
def test_no_argument_crashes_a_builtin(name):
    """Every mix of arguments gives a value or a fault that can be caught."""
    source = f"""
        let f = {name};
        let odd = [null, true, -1, 0.5, "", "a", [], [1], ["a", [1]], {{}}, {{a: len}}, len, event.text, event.list];
        let failed = 0;
        fn fails(g) {{ try {{ g(); 0 }} catch why {{ 1 }} }}
        for a in odd {{
            rebind failed = failed + fails(fn() {{ f(a) }});
            for b in odd {{
                rebind failed = failed + fails(fn() {{ f(a, b) }});
                for c in [null, 1, "", len] {{ rebind failed = failed + fails(fn() {{ f(a, b, c) }}); }}
            }}
        }}
        failed"""
    assert run(source, {"text": "é" * 600, "list": [1000] * 350}, new_machines=False).state > 0


@pytest.mark.parametrize("rest", ["y", "[y][0]", "(y)", "let z = y; z", "if y > 0 { y } else { 0 }"])
@pytest.mark.parametrize("value", ["if false { 1 } else { 2 }", "match 1 { _ => 2 }", "try { 2 } catch e { 1 }"])
def test_a_binding_that_ends_in_a_control_form_needs_no_semicolon(value, rest):
    assert run(f"let y = {value}\n{rest}").state == 2
