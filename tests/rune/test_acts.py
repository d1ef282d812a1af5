"""Acts, and the checkpoints that they leave."""

import pytest

from cell_model import Chunks, pack, plain
from cell_model.errors import Corrupt
from cell_rune import Answer, Machine, Send, Subject
from cell_rune.compiler import compile_source
from rune.driver import run

ANYWHERE = [
    ("map([1, 2], host)", [1, 2]),
    ("filter([1, 2], fn(x) { host(x) > 1 })", [2]),
    ("fold([1, 2], 10, fn(a, x) { a + host(x) })", 13),
    ("sort_by([1, 2], fn(x) { host(-x) })", [2, 1]),
    ("[any([false, true], host), all([true, false], host)]", [True, False]),
    ("let each = map; each([[1]], host::a.all)", [[{"ok": 1}]]),
    ('fn f() { 1 + host("bad") } try { f() } catch why { host(why) }', "refused: bad"),
    ("fn f() { host(1); fail(0) } let x = 5; try { f() } catch why { x }", 5),
    ("fn down(n) { if n == 0 { host(0) } else { down(n - 1) + 1 } } down(255)", 255),
    ("let f = fn() { 0 }; for i in range(1000) { let g = f; rebind f = fn() { g }; } host(1); type(f()())", "function"),
    ("let fs = push(event, len); host(1); [fs[-1](fs), fs[7]]", [1001, 7]),
    ("[~now, host(0), ~now]", [1000, 0, 1001]),
    ('host::a.all([1, "bad"]) + host.all([])', [{"ok": 1}, {"error": "refused: bad"}]),
]

REFUSED = [
    "sleep(null)", "sleep_until(1e99)", "sleep(shl(1, 53))", "host(len)", "host(1, 5)", "host(1, {..{timeot: 5}})",
    "host(1, {timeout: true})", "host.all(1)", "host.all([1, len])", "send(1, 1)", 'send("", 1)',
    'send("a", 1, {after: -1})', 'call("a", [len])', "reply(len)",
]  # fmt: skip


@pytest.mark.parametrize(("source", "state"), ANYWHERE)
def test_an_act_can_stand_anywhere(source, state):
    assert run(source, list(range(1000))).state == state


def test_what_each_act_asks_for():
    trip = run(
        """host::pay(1, {timeout: 5}); host::pay.all([2, 3], {timeout: 6});
        sleep(7); call("b", 8); send("c", 9, {after: 1}); emit(10); null""",
        direct=(),
    )
    assert [(stop.act, stop.arguments, stop.many, stop.options, stop.line) for stop in trip.acts] == [
        ("pay", [1], False, {"timeout": 5}, 1),
        ("pay", [2, 3], True, {"timeout": 6}, 1),
        ("sleep", [7], False, {}, 2),
        ("call", [8], False, {"target": "b"}, 2),
        ("send", [9], False, {"target": "c", "after": 1}, 2),
        ("emit", [10], False, {}, 2),
    ]
    assert (trip.state, trip.emitted, trip.stop.sends) == (None, [10], [Send("c", 9, 1)])


def test_a_refused_emit_or_send_does_not_happen():
    trip = run('try { emit("bad"); 0 } catch a { try { send("c", "bad"); 0 } catch b { [a, b] } }', direct=())
    assert (trip.state, trip.emitted, trip.stop.sends) == (["refused: bad"] * 2, [], [])


def test_sends_and_the_reply_outlive_acts():
    stop = run('reply("r"); for i in range(300) { send("a", i); host(i); } 0', new_machines=False).stop
    assert (stop.reply, stop.sends) == ("r", [Send("a", i, 0) for i in range(300)])


@pytest.mark.parametrize("act", REFUSED)
def test_a_bad_argument_is_a_fault_that_can_be_caught(act):
    trip = run(f"try {{ {act}; 0 }} catch why {{ why }}")
    assert trip.state.startswith("error: ")
    assert not trip.acts


def test_an_uncaught_failure_is_placed_at_its_act():
    stop = run('fn f() {\n  host("bad")\n}\nf()').stop
    assert (stop.code, stop.reason, stop.line, stop.column) == ("faulted", "refused: bad", 2, 3)


def test_a_checkpoint_holds_only_what_is_live():
    source = 'let dead = "gone" + event; let live = "kept" + event; emit(dead); host(1); rebind dead = 0; [dead, live]'
    saved = pack(run(source, "!", mem="subject").acts[0].checkpoint)
    assert b"kept!" in saved
    assert b"gone" not in saved
    assert b"subject" not in saved


@pytest.mark.soak
def test_the_cost_of_an_act_does_not_grow():
    source = "let seen = []; for x in event { rebind seen = push(seen, host(x)); } seen"
    event = [f"item number {n:04}" for n in range(1500)]
    trip = run(source, event, new_machines=False)
    assert trip.state == event
    assert sum(trip.written[-300:]) < 2 * sum(trip.written[200:500])
    assert trip.acts[-1].steps == trip.acts[1].steps


def test_an_endless_loop_of_acts_ends():
    trip = run("while true { host(1); }", fuel=2000)
    assert trip.code == "limit"
    assert 0 < len(trip.acts) < 20


def test_a_checkpoint_must_fit_its_program():
    machine = Machine(compile_source("let n = len(event); host(1); n * n"))
    world = Subject(0, "ab", "", "", None, 0), 1000, (), Chunks()
    version, [[function, block, position, registers, slots]], *rest = plain(machine.start(*world).checkpoint)
    frames = [
        [function, block, position, registers, [["text"]]],
        [function, block, position + 1, registers, slots],
        [function, block, position, [], []],
        [7, block, position, registers, slots],
    ]
    for checkpoint in [None, [], [version, [], *rest], *([version, [frame], *rest] for frame in frames)]:
        with pytest.raises(Corrupt):
            machine.resume(checkpoint, Answer(True, 1), *world)
