"""What the original had built in, as rune. A translation gets only the definitions that it uses."""

import re

_DEFINITIONS = r"""
let PRIME = 18446744069414584321;

let WORD = 0xffff_ffff_ffff_ffff;

// The original's values are 64-bit words and pairs. Anything else is turned away where it enters.
fn noun(x) {
    match x {
        [left, right] => { noun(left); noun(right); x },
        _ if type(x) == "int" && x >= 0 && x <= WORD => x,
        _ => fail("this cell takes only whole numbers from 0 to 2^64 - 1, and lists of two such values"),
    }
}

// Zero is true.
fn is_true(x) { if type(x) == "int" { x == 0 } else { fail("a condition cannot be a pair") } }

fn truth(holds) { if holds { 0 } else { 1 } }

fn add(a, b) { (a + b) % PRIME }

fn sub(a, b) { (a - b) % PRIME }

fn mul(a, b) { a * b % PRIME }

fn inverse(a) {
    let [power, square, exponent] = [1, a, PRIME - 2];
    while exponent > 0 {
        if exponent % 2 == 1 { rebind power = power * square % PRIME; }
        rebind square = square * square % PRIME;
        rebind exponent = shr(exponent, 1);
    }
    power
}

fn shift(a, count) { bit_and(shl(a, count % 64), WORD) }

// [a, b] becomes [a, [b, 0]].
fn chain(parts) {
    let rest = 0;
    for part in reverse(parts) { rebind rest = [part, rest]; }
    rest
}

fn emitted(x) { emit(x); 0 }

// A context is 32 bytes in hex, and reads as four little-endian words.
fn words(context) {
    if context == null { return 0; }
    if len(context) != 64 { fail("this cell takes only a context of 64 hex digits") }
    let digit = fn(at) {
        let before = split("0123456789abcdef", lower(context[at]))[0];
        if len(before) < 16 { len(before) } else { fail("this cell takes only a context of 64 hex digits") }
    };
    let byte = fn(at) { 16 * digit(2 * at) + digit(2 * at + 1) };
    let word = fn(start) { sum(map(range(8), fn(n) { shl(byte(start + n), 8 * n) })) };
    [[word(0), word(8)], [word(16), word(24)]]
}

// A loop that uses the value of `continue`. Each turn gives a step: a value, or the variables for
// another turn and the work that waits for that turn's value.
fn unwind(variables, turn) {
    let [step, waiting, depth] = [turn(variables), {}, 0];
    while depth > 0 || has(step, "next") {
        if has(step, "next") {
            for work in step.work { rebind waiting[text(depth)] = work; rebind depth = depth + 1; }
            rebind step = turn(step.next);
        } else {
            rebind depth = depth - 1;
            rebind step = waiting[text(depth)](step.value);
        }
    }
    step.value
}

fn done(value) { ({value: value}) }

fn again(variables) { ({next: variables, work: []}) }

fn then(step, work) { if has(step, "next") { ({..step, work: [work, ..step.work]}) } else { work(step.value) } }
"""

DEFINITIONS = {re.findall(r"(?m)^(?:fn|let) (\w+)", text)[0]: text for text in _DEFINITIONS.strip().split("\n\n")}


def needed_by(code: str) -> list[str]:
    """A definition uses only those above it, so one pass from the bottom finds them all."""
    needed: list[str] = []
    for name, text in reversed(DEFINITIONS.items()):
        if re.search(rf"\b{name}\b" if name.isupper() else rf"\b{name}\(", "\n".join([code, *needed])):
            needed.insert(0, text)
    return needed
