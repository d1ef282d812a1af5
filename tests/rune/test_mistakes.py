"""Mistakes that would store or report a wrong result without a word, and the programs that only look like them."""

from itertools import product

import pytest

import cell
from cell_rune import Answer
from cell_rune.compiler import compile_source
from rune.driver import exact, run

NO_STATE = [
    ('initial {balance: 100}; match event { "get" => reply(~mem), _ => ~mem }', "`reply(…)` gives null"),
    ("emit(1)", "as in `{ emit(…); ~mem }`"),
    ('send("a", 1)', "`send(…)` gives null"),
    ("sleep(1)", "`sleep(…)` gives null"),
    ("if event { return reply(1); } ~mem", "`reply(…)` gives null"),
    ("try { ~mem + 1 } catch e { emit(e) }", "`emit(…)` gives null"),
    ("loop { reply(1) }", "`reply(…)` gives null"),
    ("match event { 1 => {}, _ => ~mem }", "or `({})` to empty it"),
    ("for x in event { emit(x); }", "`for` gives no value"),
    ("let x = 1; rebind x = 2", "ends without a value"),
    ("fn get() { reply(~mem) } get()", "becomes the state through `get` on line 1"),
    ("return f(); fn f() { g() } fn g() { if event { 1 } }", "this `if` has no `else`"),
    ("fn f(m) { rebind m.a = 1; } f(~mem)", "nothing follows this `;`"),
    ("fn f() { if event { return; } ~mem } f()", "this `return` has no value"),
    ("fn f() { while event { } } f()", "`while` gives no value"),
    ("fn f(n) { match n { 0 => {}, _ => f(n - 1) } } f(event)", "`=> {}` gives an empty map"),
    ("let f = fn() { emit(1) }; f()", "through `f`"),
    ("(fn() { emit(1) })()", "`emit(…)` gives null"),
    ("let answer = reply; answer(1)", "`reply(…)` gives null"),
    ("fold(event, ~mem, fn(total, x) { if x > 0 { total + x } })", "this `if` has no `else`"),
    ("let next = if event { 1 }; next", "through `next`"),
    ("let next = match event { 1 => reply(1), _ => 2 }; emit(next); next", "through `next`"),
    ("let next = ~mem; rebind next = emit(1); let last = next; last", "`emit(…)` gives null"),
]

AMBIGUOUS = [
    *((f"let id = 1; {use}; 0", "write `{id: id}` for a map, or `id` alone")
      for use in ("reply({id})", "let m = { id }", "[{id}]", "({a: {id}})", "match 1 { _ => {id} }", "return {id}")),
    ("let a = 1; {a, a}", "written twice"),
    ("fn f(a, b) { a, b } 0", "a map inside a block needs braces of its own"),
    ('let want = "paid"; match "late" { want => 1, _ => 2 }', "as in `value if value == want =>`"),
    ('let want = "paid"; match event { {status: want} => 1, _ => 2 }', "is not compared with the `want` outside"),
    ('fn f(want) { match event { "a" => 1, want => 2 } } f(1)', "is not compared with the `want` outside"),
    ("let id = 1; match event { {id} => 1, _ => 2 }", "is not compared with the `id` outside"),
    *((f"match event {{ {earlier} => 1, {later} => 2 }}", "can never match") for earlier, later in [
        ("_", "1"), ("other", "_"), ("1", "1"), ("1", "1.0"), ("_", "x if x"), ('"a" | "b"', '"c" | "b"'),
        ('{op: "a"}', '{op: "a", id: 1}'), ("{a}", "{a: [1]}"), ("{}", "{a}"), ("[..]", "[]"), ("[_, ..]", "[1, 2]"),
        ("{a: 1 | 2}", "{a: 2}"), ("{a: 1} | {a: 2}", "{a: 2 | 1}"), ("0", "1 | 1"),
    ]),
    ("match event { [a] | [] => 1 }", "only some bind `a`"),
    ("match event { [a, [a] | {a}] => 1 }", "bound twice"),
    ("match event { 1 || 2 => 1 }", "a single `|`"),
    ("1 | 2", "`bit_or(a, b)`"),
    ("host::charge(1, {retries: 3})", "`host::charge` has only the option `timeout`, not `retries`"),
    ("host.all([1], {timeout: event, timeot: 1})", "not `timeot`"),
    ('send("a", 1, {..event, delay: 5}); 0', "`send` has only the option `after`, not `delay`"),
    *((f"let n = 1; {use}", 'as in `"order-" + text(') for use in (
        '"order-${n}"', '["${ n + 1 }"]', '{a: "${text(n)}"}', '{"${n}": 1}', 'match event { "${n}" => 1 }',
        'fn f() { "${HOME}/${n.id}" } f()',
    )),
    ('"${event.id}"', "write the `$` as `\\u0024`"),
    ('"${event.id}"', '`"order-" + text(event.id)`'),
    ('"order/${uuid()}"', '`"order-" + text(uuid())`'),
    ('initial "${~now}"; 0', "the value of `~now`"),
]  # fmt: skip

MEANT = [
    ("reply(1); null", None),
    ("match 1 { 1 => ({}), _ => ~mem }", {}),
    ("match 1 { 1 => {}, _ => emit(1) } 5", 5),
    ("fn log(x) { emit(x) } log(1); 2", 2),
    ("fn reply(x) { x } reply(3)", 3),
    ("fn find() { if false { 1 } } let found = find(); if found == null { 7 } else { found }", 7),
    ("let m = match 1 { 1 => {}, _ => ~mem }; rebind m.a = 1; m", {"a": 1}),
    ("fn f() { while true { return 1; } } f()", 1),
    ("let [a, b] = [1, 2]; [{a, b}, {a,}, {c: 3, a}, {..{a: 0}, b}]",
     [{"a": 1, "b": 2}, {"a": 1}, {"a": 1, "c": 3}, {"a": 0, "b": 2}]),
    ("let a = 1; fn f(x) {x} if true {a} else {a}", 1),
    ('map(["a", "b", "c"], fn(x) { match x { "a" | "b" => 1, _ => 2 } })', [1, 1, 2]),
    ("map([[1], {n: 2}, [0, 3]], fn([n] | {n} | [0 | 1, n]) { host(n) })", [1, 2, 3]),
    ("match 1 { true => 0, 1 if false => 0, x if x > 1 => 0, 1 => 5, _ => 0 }", 5),
    ("let n = 1; match 5 { 0 => 0, n => n + 1 }", 6),
    ('let n = 1; ["\\u0024{n}", "$" + "{n}", "${HOME}", "${a.n}", "{n}"]',
     ["${n}", "${n}", "${HOME}", "${a.n}", "{n}"]),
    ('initial "${HOME}"; ~mem', "${HOME}"),
]  # fmt: skip

BODIES_THAT_ERR_AFTER_AN_EFFECT = [
    "host::pay(1).tpyo",
    'call("a", 1).tpyo',
    'host::pay.all(["bad", 1]).tpyo',
    "pay().tpyo",
    "fn f() { host(1).tpyo } f()",
    "map([1], fn(x) { host(x) }).tpyo",
    "map([1], host::pay).tpyo",
    "pay(); sleep(1); emit(1); event.tpyo",
    "pay(); fn f() { sleep(1); event.tpyo } f()",
    "try { pay() } catch inner { 0 }; event.tpyo",
    'try { host("bad") } catch inner { pay().tpyo }',
    "try { pay().tpyo } catch inner { 0 }",
    'pay(); try { host("bad") } catch inner { event.tpyo }',
]

STILL_CAUGHT = [
    "event.tpyo; host(1)",
    'host(1); host("bad")',
    'host(1); fail("error: on purpose")',
    'host.all(["bad"])[0].ok',
    'sleep(1); emit(1); send("a", 1); event.tpyo',
    'try { host("bad") } catch inner { event.tpyo }',
    'host(1); try { event.tpyo } catch inner { } host("bad")',
]


@pytest.mark.parametrize(("source", "words"), NO_STATE + AMBIGUOUS)
def test_it_does_not_compile(source, words):
    with pytest.raises(cell.Syntax) as caught:
        compile_source(source)
    assert words in str(caught.value)


@pytest.mark.parametrize(("source", "state"), MEANT)
def test_what_is_plainly_meant_compiles(source, state):
    assert exact(run(source).state) == exact(state)


def test_an_arm_is_refused_only_if_no_value_reaches_it():
    patterns = [
        "_",
        "1",
        "true",
        "1 | []",
        "[]",
        "[1]",
        "[_, ..]",
        "[.., 1]",
        "[1, _]",
        "{}",
        "{a: _}",
        "{a: 1 | true}",
    ]
    values = '[1, true, "x", [], [1], [2], [1, 2], [2, 1], [2, 2, 2], {}, {a: 1}, {a: true}, {a: 2}]'
    for earlier, later in product(patterns, repeat=2):
        try:
            compile_source(f"match event {{ {earlier} => 1, {later} => 2 }}")
        except cell.Syntax:
            arms = f"{earlier} if true => 1, {later} if true => 2, _ => 3"
            assert "|" in later or 2 not in run(f"map({values}, fn(x) {{ match x {{ {arms} }} }})").state, arms


@pytest.mark.parametrize("body", BODIES_THAT_ERR_AFTER_AN_EFFECT)
def test_after_an_effect_try_lets_the_programs_own_errors_through(body):
    source = f'fn pay() {{ host::pay(1) }} try {{ {body} }} catch e {{ "payment failed" }}'
    stop = run(source, direct=()).stop
    assert (stop.code, stop.column) == ("faulted", source.index("tpyo") + 1)
    assert stop.reason.startswith("error: ")
    assert '"tpyo"' in stop.reason
    assert "an effect inside it had already succeeded" in stop.reason


@pytest.mark.parametrize("body", STILL_CAUGHT)
def test_try_still_catches_the_rest(body):
    assert run(f'host(0); try {{ {body} }} catch e {{ "caught" }}', direct=()).state == "caught"


def test_each_round_of_a_try_starts_afresh():
    source = "let seen = []; for x in event { rebind seen = push(seen, try { host(1 / x) } catch e { 0 }); } seen"
    assert run(source, [1, 0, 2]).state == [1.0, 0, 0.5]


def test_an_acts_failure_is_caught_however_it_is_worded():
    def answer(stop):
        return Answer(True, 1) if stop.act == "host" else Answer(False, "error: the other cell's own")

    assert run('try { host(1); call("a", 1) } catch e { e }', answer=answer).state == "error: the other cell's own"
