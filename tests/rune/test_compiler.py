"""Compile errors, large sources, and the stored form."""

import subprocess
import sys
from random import Random

import pytest

import cell
from cell_model import Chunks, pack, unpack
from cell_model.errors import Corrupt, Limit, Syntax
from cell_rune import Machine, Program, Subject, excerpt
from cell_rune.compiler import compile_source
from rune.driver import run

ERRORS = [
    ("", "is empty"),
    ("1;", "nothing follows this `;`"),
    ("if event { 1 }", "this `if` has no `else`"),
    ("match event { 1 => 1, _ => { emit(1); } }", "nothing follows this `;`"),
    ("try { 1 } catch e { }", "ends without a value"),
    ("while true { break; }", "`while` gives no value"),
    ("loop { break; }", "a `break` leaves this `loop`"),
    ("return;", "this `return` has no value"),
    ("let r = loop { if event { continue; } }; r", "write `while true`"),
    ("let total = 1; totl", "did you mean `total`?"),
    ("mem", "did you mean `~mem`?"),
    ("True", "rune writes it as `true`"),
    ("{ let x = 1; } x", "unknown name `x`"),
    ("~state", "a program can read `~mem`"),
    ("len(1, 2)", "`len` takes 1 argument, but is given 2"),
    ("range()", "takes 1 or 2 or 3 arguments"),
    ("max()", "at least 1 argument"),
    ("host::a.all()", "`host::a.all` takes 1 or 2 arguments"),
    ("fn f(a) { a } f()", "`f` takes 1 argument"),
    ("fn f(a, a) { a } 0", "bound twice"),
    ("fn f() { 1 } fn f() { 2 } 0", "declared twice"),
    ("let x = 1; fn f() { rebind x = 2; } 0", "a function cannot rebind `x`"),
    ("rebind event = 1; 0", "is not a variable"),
    ("rebind y = 1; 0", "unknown name `y`"),
    ("for x in [] { fn() { break; }; } 0", "a loop of the same function"),
    ("host::emit(1)", "an act of its own"),
    ("a::b(1)", "only `host`"),
    ("{a: 1, a: 2}", "written twice"),
    ("let [..a, ..b] = []; 0", "only one `..`"),
    ("initial 1; initial 2; 0", "only one `initial`"),
    ("initial event; 0", "cannot act or read the subject"),
    ("initial 1 / 0; 0", "division by zero"),
    ("let x = 1\nx", "is a `;` missing at the end of line 1?"),
    ("let x = 1; x = 2; x", "write `rebind x = …`"),
    ("let x = 1; rebind x += 1; x", "there is no `+=`"),
    ("let = 1; 0", "expected a pattern, but found `=`"),
    ("let for = 1; 0", "which is a keyword"),
    ("1 +", "expected an expression, but found the end of the program"),
    ("[1 2]", "expected `,` or `]` or an operator, but found `2`"),
    ("true and false", "rune writes `and` as `&&`"),
    ("if true { 1 } else { 2 } + 1", "put it in parentheses"),
    ("[1, (2]", "expected `)` for the `(` of line 1"),
    ("{ 1", "never closed"),
    ("1 }", "closes nothing"),
    ('"a', "not closed on its line"),
    ("'a'", "double quotes"),
    ('"\\q"', "bad escape"),
    ('"\\ud800"', "lone surrogate"),
    ("1 // \udcff", "save the file as UTF-8"),
    *((number, "is not a number") for number in ("01", "1_", "0x", "1e", "2a", "٣")),
    *((number, "too large") for number in ("1e999", str(2**256), "9" * 5000)),
]

LARGE = {
    "sum": (" + ".join(["event"] * 2000), 2000),
    "and": (" && ".join(["event == 1"] * 1000), True),
    "else-if": (" else ".join(f"if event == {999 - n} {{ host({n}) }}" for n in range(1000)) + " else { 0 }", 998),
    "arms": ("match event {" + "".join(f"{999 - n} => {n}," for n in range(1000)) + "}", 998),
    "lines": ("let x = 0;\n" + "let x = x + event;\n" * 5000 + "x", 5000),
    "signs": ("-" * 3000 + "event", 1),
    "blocks": ("if true { " * 200 + "return 1;" + " }" * 200 + " 0", 1),
    "loops": ("for i in [1] { try { " * 99 + "return host(i);" + " } catch e { } }" * 99 + " 0", 1),
    "closures": ("let x = 1; " + "fn() { " * 199 + "host(x)" + " }()" * 199, 1),
    "patterns": ("let " + "[" * 200 + "x" + "]" * 200 + " = " + "[" * 200 + "event" + "]" * 200 + "; x", 1),
}


@pytest.mark.parametrize(("source", "words"), ERRORS, ids=range(len(ERRORS)))
def test_compile_errors(source, words):
    with pytest.raises(Syntax) as caught:
        compile_source(source)
    assert words in str(caught.value)


def test_an_error_shows_its_place():
    with pytest.raises(Syntax) as caught:
        compile_source("let a = 1;\r\n\ta + lenn(a)", "a.rune")
    advice = "did you mean `len`? An adapter's act is written `host::lenn(…)`"
    assert str(caught.value) == f"a.rune:2:6: unknown name `lenn`; {advice}\n   a + lenn(a)\n       ^"
    assert caught.value.details == {"file": "a.rune", "line": 2, "column": 6}


def test_a_long_line_is_clipped_round_the_caret():
    _, text, caret = excerpt("a" * 5000 + "!" + "a" * 5000, "f", 1, 5001).split("\n")
    assert len(text) < 120
    assert text[caret.index("^")] == "!"


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.soak
def test_large_programs(name):
    source, state = LARGE[name]
    assert run(source, 1, new_machines=False).state == state


@pytest.mark.parametrize("source", ["(" * 201 + "1" + ")" * 201, "[" * 100_000, "1" + " " * 2**20], ids=range(3))
def test_source_limits(source):
    with pytest.raises(Limit, match="the limit of"):
        compile_source(source)


def test_what_a_program_says_of_itself():
    program = compile_source(
        "/// One.\n///   Two.\n// no\ninitial 2.0; map([host::pay.all([]), host(1), sleep(1)], emit)"
    )
    program = Program.decode(program.encode())
    assert (program.description, program.initial) == ("One.\n  Two.", 2.0)
    assert program.acts == ["emit", "host", "pay", "sleep"]
    assert compile_source("let emit = len; emit([])").acts == []


def test_a_damaged_program_is_refused_or_runs_safely():
    source = (
        "fn f(a) { {k: a + 1} } let s = []; for i in range(3) { try { rebind s = push(s, f(i)) } catch e { } } host(s)"
    )
    data, random, refused = compile_source(source).encode(), Random(1), 0
    for _ in range(800):
        tree = part = unpack(data, Chunks())
        while type(child := part[at := random.randrange(len(part))]) is list and child and random.random() < 0.95:
            part = child
        part[at] = random.choice([None, True, -1, 0, 1, 2, 5, 10**9, 0.5, "move", "count", "1); exit(", [], [0], b""])
        try:
            Machine(Program.decode(pack(tree))).start(Subject(0, 0, "", "", None, 0), 10_000, (), Chunks())
        except Corrupt:
            refused += 1
    assert 400 < refused < 800
    for cut in (b"", data[:-1], data + b"\0", b"\x95\x02" + data[2:]):
        with pytest.raises(Corrupt):
            Program.decode(cut)


def test_running_needs_no_parser():
    check = "import sys, cell_rune; assert not {'lark', 'json', 'cell_rune.compiler'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("host.pay(event)", "host::pay"),
        ("({[event]: 1})", "rebind m[key]"),
        ("[1].push(2)", "push(xs, x)"),
        ("match {amuont: 1} { {amount} => 1 }", 'its keys are "amuont"'),
    ],
)
def test_a_habit_from_another_language_gets_a_hint(source, hint):
    with pytest.raises(cell.Error) as caught:
        cell.evaluate(source)
    assert hint in str(caught.value)
