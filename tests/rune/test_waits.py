"""The syntax of `receive` and `undo`, which reserves no word."""

import pytest

from cell_model.errors import Syntax
from cell_rune import Answer
from cell_rune.compiler import compile_source
from rune.driver import run

OLD_PROGRAMS = {
    "let receive = true; if receive { 1 } else { 2 }": 1,
    "let undo = [1, 2]; let n = 0; for x in undo { rebind n = n + x } n": 3,
    "let receive = 2; match receive { 2 => 5, _ => 6 }": 5,
    "let undo = false; while undo { } if 1 < 2 && !undo { 1 } else { 2 }": 1,
    'try { fail("x") } catch undo { undo }': "x",
    "let m = {undo: true, receive: 4}; if m.undo { m.receive } else { 0 }": 4,
    "fn receive(after) { after + 1 } fn publish(x) { x } let sleep_until = 1; publish(receive(sleep_until))": 2,
    "[host::receive(1), host::publish(2), host::undo(3), host::sleep_until(4)]": [1, 2, 3, 4],
}
NEW_PROGRAMS = {
    "let receive = 1; let after = 2; receive { x if x > after => x + receive, after after => 0 }": 8,
    "receive { after => after }": 7,
    "match receive { x => x } { 7 => 1, _ => 2 }": 1,
    "let undo = 1; match undo { n if n > 0 => { undo { emit(undo) } n } _ => 0 }": 1,
    "let x = receive { n if n < 5 => 0, 6 | 7 => 1 }\n[x]": [1],
    "let x = if true { 1 } else { 2 }\nundo { emit(x) }\nx": 1,
    "let want = 7; receive { want if want == 7 => 1 }": 1,
    "map([1, 2], fn(n) { receive { x => x * n } })": [7, 14],
}
MISTAKES = {
    "receive { }": "has no arm",
    "receive { x if host(x) => x }": "cannot act",
    "receive { _ => 1, 2 => 2 }": "can never match",
    "let want = 1; receive { {id: want} => 1 }": "is not compared",
    "receive { after 1 => 1, 2 => 2 }": "expected `}`",
    "undo { host(1) }": "`undo` gives null",
    "publish(1)": "gives null",
    "initial receive { x => x }; 1": "cannot act",
}


@pytest.mark.parametrize("source", OLD_PROGRAMS)
def test_a_program_that_uses_the_words_as_names_keeps_its_meaning(source):
    assert run(source).state == OLD_PROGRAMS[source]


@pytest.mark.parametrize("source", NEW_PROGRAMS)
def test_the_forms_stand_wherever_a_control_form_can(source):
    assert run(source, answer=lambda stop: Answer(True, 7)).state == NEW_PROGRAMS[source]


@pytest.mark.parametrize("source", MISTAKES)
def test_a_mistake_does_not_compile(source):
    with pytest.raises(Syntax, match=MISTAKES[source]):
        compile_source(source)


def test_each_block_adds_little_to_a_checkpoint():
    trip = run("for n in range(1500) { undo { host(n) } if n % 100 == 0 { host(n) } } 0")
    assert trip.written[-1] < 3 * trip.written[5]
