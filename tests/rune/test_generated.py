"""Random programs give what the obvious evaluator gives, though they are stored and reloaded at every act."""

import re
from itertools import count
from random import Random

import pytest

from cell_model import pack
from cell_rune import flow, linker
from cell_rune import run as run_module
from rune.driver import exact, run
from rune.oracle import evaluate
from support import sized

# <n> is a number, <b> a bool, <t> text, <l> a list, <m> a map, <f> a function, <g> a list of lists and <s> statements.
# <$n> is any variable of that type, and <!n> one that may be rebound. <+n> adds one, which <0> and <1> then name.
# After <fn> comes a function's body, and after <loop> a loop's.
LEAVES = {
    "n": ["0", "1", "2", "-3", "7", "2.5", "<$n>", "<$n>", "<$n>", "0x7" + "f" * 63],
    "b": ["true", "false", "(<$n> < <$n>)"],
    "t": ['"a"', '"é"', '"bad"', f'"{"long" * 300}"', "<$t>", "<$t>"],
    "l": ["[]", "[3, 1, 2]", "<$l>", "<$l>", "<$l>"],
    "m": ["{a: 1}", "<$m>", "<$m>"],
    "g": ["<$g>"],
    "f": ["<$f>"],
}
ANY_TYPE = [
    "(if <b> { <s> <?> } else if <b> { <?> } else { <?> })",
    '(try { <s> <?> } catch why { emit(starts_with(why, "error:")); <?> })',
    "({ 0; <s> <?> })",
    "(match <l> { [] => <?>, [1, _] | [3, _, _] if <b> => <?>, [<+n>, ..<+l>] => <?> })",
    "(match <m> { {a: 1 | 2} => <?>, {b: _} if <b> => <?>, _ => <?> })",
    "(fn() { <fn> <s> <?> })()",
]
FORMS = {
    "n": [
        "(<n> + <n>)", "(<n> - <n>)", "(<n> * <n>)", "(<n> / <n>)", "(<n> % <n>)", "(-<n>)", "len(<l>)", "len(<t>)",
        "<l>[<n>]", "<m>.a", "get(<m>, <t>, <n>)", "<f>(<n>)", "host(<n>)", "host(<n>)", "<g>[1][0]",
        "fold(slice(<l>, 0, 3), <n>, fn(<+n>, <+n>) { <fn> <n> })",
    ],
    "b": [
        "(<n> <= <n>)", "(<n> == <n>)", "(<l> != <l>)", "(<m> == <m>)", "(<t> < <t>)", "(<t> == <t>)", "(<b> == true)",
        "(<b> && <b>)", "(<b> || <b>)", "(!<b>)", "has(<m>, <t>)", "host(<b>)", "(<n> == true)",
        "any(slice(<l>, 0, 3), fn(<+n>) { <fn> <b> })", "all(slice(<l>, 0, 3), fn(<+n>) { <fn> <b> })",
    ],
    "t": ["(<t> + slice(<t>, 0, 99))", "text(<n>)", "host(<t>)", "slice(<t>, 1, -1)", "<t>[0]"],
    "l": [
        "[<n>, <n>]", "[..<l>, <n>]", "(slice(<l>, 0, 99) + <l>)",
        "push(<l>, <n>)", "reverse(<l>)", "slice(<l>, 1, -1)", "host(<l>)",
        "values(<m>)", "<g>[0]", "range(200)", "map(slice(<l>, 0, 3), <f>)", "sort_by(slice(<l>, 0, 3), <f>)",
        "filter(slice(<l>, 0, 3), fn(<+n>) { <fn> <b> })",
    ],
    "m": ["{a: <n>, b: <n>}", "{..<m>, c: <n>}", "{a: 0, ..<m>, ..<m>}", "remove(<m>, <t>)", "host(<m>)"],
    "g": ["[<l>, <l>]"],
    "f": ["fn(<+n>) { <fn> <s> <n> }", "[<f>, <f>][1]", "{f: <f>}.f"],
}  # fmt: skip
STATEMENTS = [
    *(f"let <new{kind}> = <{kind}>;" for kind in "ntlmfg"),
    *(f"rebind <!{kind}> = <{kind}>;" for kind in "nntlmg"),
    "rebind <!l> = push(<0>, <n>);", "rebind <!l> = <0> + slice(<l>, 0, 99);",
    "rebind <!l> = [..<0>, <n>];", "rebind <!l>[0] = <n>;",
    "rebind <!m>[<t>] = <n>;", "rebind <!m> = remove(<0>, <t>);", "rebind <!m> = {..<0>, z: <n>};",
    "rebind <!t> = <0> + slice(<t>, 0, 99);", "rebind <!n> = <0> + <n>;",
    "rebind <!g>[1][0] = <n>;", "rebind <!g>[0] = <l>;",
    "emit(<n>);", "emit(<l>);", "emit([<t>, <m>]);", "host(<t>);",
    "if <b> { <s> }", "if <b> { <s> } else { <s> }", "if <b> { <leave>; }", 'if <b> { fail("no") }',
    "try { <s> } catch why { <s> }", "try { <s> } catch why { <s> }",
    "for <new_> in range(3) { <loop> <s> <s> }", "for <new_> in range(2) { <loop> <s> }",
    "{ let xs = slice(<l>, 0, 3); for <+n> in xs { <loop> <s> } }",
    "{ let k = 0; while k < 2 { <loop> rebind k = k + 1; <s> } }",
    "fn <newf>(<+n>) { <fn> <s> <n> }",
]  # fmt: skip
START = {"n": "event", "t": '"t"', "l": "range(600)", "m": "{a: 2}", "g": "[[1], [2]]", "f": "fn(x) { host(x) + 1 }"}
FEW_SEEDS = range(1, sized(11, 25))
HOLE = re.compile(r"<([$!+]?[ntlmfgbs?]|new.|0|fn|loop|leave)>")


class Writer:
    def __init__(self, seed):
        self.random, self.numbers = Random(seed), count()

    def program(self):
        scope = [(kind, kind, True) for kind in START]
        start = "".join(f"let {kind} = {value};\n" for kind, value in START.items())
        body = [f"try {{ {self.statements(scope, 3, False)} }} catch why {{ emit(0); }}\n" for _ in range(3)]
        return f"{start}for round in range(2) {{\n{''.join(body)}}}\n[n, t, l, m, g, f(1)]"

    def statements(self, scope, depth, looping):
        scope = list(scope)
        count = self.random.randint(1, 3) if depth > 0 else 0
        return " ".join(self.fill(self.random.choice(STATEMENTS), None, scope, depth, looping) for _ in range(count))

    def expression(self, kind, scope, depth, looping):
        forms = LEAVES[kind] if depth <= 0 or self.random.random() < 0.4 else FORMS[kind]
        forms = ANY_TYPE if depth > 0 and self.random.random() < 0.2 else forms
        return self.fill(self.random.choice(forms), kind, list(scope), depth, looping)

    def fill(self, form, kind, outer, depth, looping):
        scope, named = list(outer), []

        def hole(found):
            nonlocal scope, looping
            word = found[1]
            if word.startswith(("+", "new")):
                name = f"v{next(self.numbers)}"
                (scope if word[0] == "+" else outer).append((word[-1], name, word[0] != "+" and word[-1] != "f"))
                return name
            if word[0] in "$!":
                choices = [name for its, name, own in scope if its == word[1] and (own or word[0] == "$")]
                named.append(self.random.choice(choices or [None]))
                return named[-1] or ""
            if word in ("fn", "loop"):
                looping = word == "loop"
                scope = scope if looping else [(its, name, False) for its, name, _ in scope]
                return ""
            if word == "0":
                return named[0] or ""
            if word == "leave":
                return self.random.choice(["break", "continue"]) if looping else "emit(1)"
            if word == "s":
                return self.statements(scope, depth - 1, looping)
            return self.expression(kind if word == "?" else word, scope, depth - 1, looping)

        text = HOLE.sub(hole, form)
        return "" if None in named else text


def agree(seed):
    source = Writer(seed).program()
    state, emitted = evaluate(source, 5)
    trip = run(source, 5, direct=("emit",) if seed % 2 else (), new_machines=seed % 25 == 0)
    agrees = exact([None if trip.code else [trip.state], trip.emitted]) == exact([state, emitted])
    assert agrees, source
    return trip


@pytest.mark.parametrize("first", range(0, sized(50, 150), 50))
def test_programs_agree_with_the_evaluator(first):
    trips = [agree(seed) for seed in range(first, first + 50)]
    assert sum(trip.code is None for trip in trips) > 40
    assert sum(len(trip.acts) for trip in trips) > 100


def test_steps_do_not_depend_on_representation_or_on_in_line_cases(monkeypatch):
    usual = [agree(seed).steps for seed in FEW_SEEDS]
    monkeypatch.setattr(linker, "FAST_PATH_INSTRUCTIONS", {True: 0, False: 0})
    monkeypatch.setattr(run_module, "COPY_BYTES_PER_STEP", 0)
    monkeypatch.setattr(run_module, "FREE_COPY_BYTES", 8)
    assert [agree(seed).steps for seed in FEW_SEEDS] == usual


@pytest.mark.parametrize("length", [1, 7, 40])
@pytest.mark.soak
def test_a_function_runs_the_same_in_regions(monkeypatch, length):
    def outcomes():
        return [(trip.steps, [pack(act.checkpoint) for act in trip.acts]) for trip in map(agree, FEW_SEEDS)]

    usual = outcomes()
    monkeypatch.setattr(flow, "WHOLE_INSTRUCTIONS", 0)
    monkeypatch.setattr(flow, "REGION_INSTRUCTIONS", length)
    assert outcomes() == usual


@pytest.mark.soak
def test_leaving_out_overflow_checks_changes_no_result():
    """Numbers of every size go round loops, in which the generator bounds what it can."""
    random = Random(1)
    numbers = [
        "a",
        "b",
        "i",
        "event",
        "0",
        "3",
        "-7",
        "0.5",
        "1e-300",
        "1e200",
        "1.7e308",
        *(hex(2**n) for n in (100, 190, 255)),
    ]

    def formula(depth):
        if not depth:
            return random.choice(numbers)
        return f"({formula(random.randrange(depth))} {random.choice('++--**/%')} {formula(depth - 1)})"

    codes = []
    for _ in range(400):
        updates = f"rebind a = a {random.choice('+-*')} {formula(1)}; rebind b = {formula(2)};"
        source = f"let a = {random.choice(numbers[3:])}; let b = 1; for i in range(4) {{ {updates} }} [a, b]"
        event = random.choice([2, 2.5, 2**255, 1e308])
        trip = run(source, event)
        assert exact(None if trip.code else [trip.state]) == exact(evaluate(source, event)[0]), source
        assert not trip.code or trip.stop.reason.startswith(("error: overflow", "error: division")), source
        codes.append(trip.code)
    assert 100 < codes.count(None) < 350


@pytest.mark.soak
def test_any_fuel_that_suffices_gives_the_same_run():
    for seed in range(1, 16):
        source = Writer(seed).program()
        whole = run(source, 5, new_machines=False)
        just = run(source, 5, fuel=whole.steps, new_machines=False)
        assert (just.code, just.steps, just.emitted) == (whole.code, whole.steps, whole.emitted)
        assert run(source, 5, fuel=whole.steps - 1, new_machines=False).code == "limit"
