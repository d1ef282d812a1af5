"""A translation means what its original meant."""

import json
import re
from random import Random

import pytest

from cell.legacy.parser import Unfaithful
from cell.legacy.translation import translate
from cell_model import Chunks, plain
from cell_rune import Answer, Done, Fault, Machine, OutOfFuel, Subject, Suspended
from legacy import original
from support import sized

P = original.P


def run(source, event=5, act=None, here=None, steps=1_000_000):
    """The next state from a state of 10, or how the run stopped without one."""
    translation, chunks = translate(source), Chunks()
    machine, subject = Machine(translation.compiled.program), Subject(10, event, "me", "local", here, 0)
    fuel = translation.step_limit(steps)
    stop = machine.start(subject, fuel, (), chunks)
    while type(stop) is Suspended:
        answer = Answer(True, act(stop.act, plain(stop.arguments[0])))
        stop = machine.resume(stop.checkpoint, answer, subject, fuel, (), chunks)
    return plain(stop.state) if type(stop) is Done else type(stop)


@pytest.mark.soak
def test_generated_programs_give_the_same_values_and_acts_as_a_direct_evaluation():
    programs, finished = sized(80, 250), 0
    for seed in range(programs):
        source, evaluate = original.program(Random(seed))
        then, now = original.World(), original.World()
        try:
            expected = evaluate(then, 5)
            finished += 1
        except original.Faulted:
            expected = Fault
        except original.Endless:
            continue
        assert (run(source, act=now.act), now.acts) == (expected, then.acts), source
    assert finished > programs / 2


def test_the_programs_of_the_format_description(shared):
    table = shared("legacy/FORMAT.md").read_text().partition("| source | result |")[2].partition("## 8")[0]
    rows = re.findall(r"(?m)^\| `(.*)` \| `?(.*?)`? \|$", table)
    assert len(rows) > 20
    for source, result in rows:
        answers = iter([100, 200])
        if result == "refused":
            with pytest.raises(Unfaithful):
                translate(source)
        else:
            expected = Fault if result == "fault" else json.loads(result.replace(" ", ","))
            assert run(source, act=lambda *_, answers=answers: next(answers)) == expected, source


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("2 + 3 * 4 - 1 == 13 != 1", 0),
        ("1_0 + 007 + 99999999999999999999999", 17),
        ("` 1 ' \\ + 1 :: a remark\n + 1", 3),
        ("[#a/b [@c [^d [~/ [~other ~event]]]]]", [0, [0, [0, [0, [0, 0]]]]]),
        ("let mem = 1; let now = 2; [mem [now [true false]]]", [10, [0, [0, 1]]]),
        ("let add = fn(a, b) { 0 }; add(1 2)", 3),
        ("let k = 4; k(missing) + 7(1, 2)", 11),
        ("let f = fn() { 1 }; let f = 2; f()", 2),
        ("let unused = fn(x: @ud) -> # { hash(missing) }; { fn named() { 1 }; 2 }", 2),
        ("let f = fn(a, b) { [a b] }; let a = 1; f(2, a)", [2, 1]),
        ("let o = impl {\n fn a(self) { self }\n fn b(self, v) { o.a() + v }\n}\no.b(3)", 3),
        ("if 1 { 1 } else if 0 { 2 } else { 3 }", 2),
        ("{}", 0),
        ('"é{\\""', [195, [169, [123, [92, [34, 0]]]]]),
        (f'"{"a" * 900}" == "{"a" * 899}b"', 1),
        ("match [1 2] { 1 => 1; [1 2] => 2 }", 2),
        ("col()", [0, 0]),
        (" + ".join(["1"] * 255), 255),
        ("let x = 1; [loop { if 1 { continue } else { loop { rebind x = 2; x } } } x]", [2, 1]),
        ("let n = 3; let go = fn() { rebind n = n - 1; continue }; loop { if n { 9 } else { go() } }", 9),
        ("let n = 5000; loop { if n { 0 } else { n + (rebind n = n - 1; continue) } }", 12_502_500),
    ],
    ids=lambda value: str(value)[:30],
)
def test_corners_of_the_language(source, expected):
    assert run(source) == expected


@pytest.mark.parametrize("event", [-1, 2**64, 1.0, "1", True, None, {}, [], [1], [1, 2, 3], [1, [2, "x"]]], ids=repr)
def test_a_value_that_the_original_could_not_hold_faults(event):
    assert run("[event mem]", event) is Fault
    assert run("host(1)", act=lambda *_: event) is Fault


def test_a_string_too_deep_to_store_does_not_hinder_an_earlier_act():
    assert run(f'host(1) == "{"a" * 300}"', act=lambda *_: 1) == 1


def test_a_context_reads_as_four_words():
    context = b"".join(word.to_bytes(8, "little") for word in (1, 0xABCDEF, P, 4)).hex()
    assert run("~here", here=context) == run("here", here=context.upper()) == [[1, 0xABCDEF], [P, 4]]
    assert run("~here") == 0
    assert run("~here", here="order 7") is run("~here", here="g" * 64) is Fault


@pytest.mark.soak
def test_the_step_limit_lets_finish_what_finished_and_ends_what_did_not():
    turns = "let n = event; loop { if n == 0 { 1 } else { rebind n = n - 1; { %s; continue } } }"
    assert run(turns % "0", 50_000) == 1  # the original took over 20 steps a turn
    assert run(turns % "inv(n)", 5_000, steps=100_000) == 1
    assert run("loop { continue }", steps=100) is run("loop { 1 + (continue) }", steps=100) is OutOfFuel
    largest = 0
    for _ in range(15):
        largest = [largest, largest]
    assert run("event == 0", largest, steps=10) == 1


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("hash(event)", "`hash`"),
        ("let f = fn(x) { x }; [f 1]", "function as a value"),
        ("let f = fn(x) { x }; let g = f; g(1)", "function as a value"),
        ("let f = fn(x) { f(x) }; f(1)", "calls itself"),
        ("7 % 2", "cannot be read"),
        ('"open', "cannot be read"),
        ("(" * 4000, "deeply nested"),
        (
            "let f0 = fn() { 1 }\n"
            + "".join(f"let f{n + 1} = fn() {{ f{n}() + f{n}() }}\n" for n in range(30))
            + "f30()",
            "large",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_translated_says_why(source, reason):
    with pytest.raises(Unfaithful, match=reason):
        translate(source)


def test_the_original_text_is_kept_and_cannot_become_code():
    plain_text = "let x = 1;\n\tx :: naïve\n"
    assert plain_text in translate(plain_text).compiled.source.decode()
    hostile = '1 /* a */ :: \r fail("x") \x1b[2J \u202e \0 */\n'
    kept = translate(hostile).compiled.source.decode()
    assert "\n".join(json.loads(line) for line in re.findall(r'(?m)^// (".*")$', kept)) == hostile
    assert run(hostile) == 1
