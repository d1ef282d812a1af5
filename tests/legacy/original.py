"""Random programs of the original rune. Each comes as its text, and as a function that evaluates it directly.

An environment is a tuple of (name, value) slots. `continue` cuts it back to the loop's slots and runs the body again.
"""

import operator
from typing import NamedTuple

P, WORD = 2**64 - 2**32 + 1, 2**64 - 1
VARIABLES = ("x", "y", "a-b", "a_b", "while", "noun", "event", "_")
NUMBERS = (0, 0, 1, 1, 2, 3, 7, 64, 2**32, P - 1, P, WORD)


class Faulted(Exception):
    pass


class Endless(Exception):
    pass


class World:
    def __init__(self):
        self.acts, self.turns = [], 0

    def act(self, name, argument):
        self.acts.append((name, argument))
        return 0 if name == "emit" else len(self.acts)


class Env(NamedTuple):
    world: World
    slots: tuple
    loop: tuple = ()

    def bind(self, name, value):
        return self._replace(slots=(*self.slots, (name, value)))

    def place(self, name):
        return max(at for at, slot in enumerate(self.slots) if slot[0] == name)

    def get(self, name):
        return self.slots[self.place(name)][1]

    def rebind(self, name, value):
        at = self.place(name)
        return self._replace(slots=(*self.slots[:at], (name, value), *self.slots[at + 1 :]))


def on_words(compute):
    def checked(*values):
        if not all(isinstance(value, int) for value in values):
            raise Faulted
        return int(compute(*values))

    return checked


BINARY = {
    "+": on_words(lambda a, b: (a + b) % P),
    "-": on_words(lambda a, b: (a - b) % P),
    "*": on_words(lambda a, b: a * b % P),
    "<": on_words(operator.ge),
    ">": on_words(operator.le),
    "<=": on_words(operator.gt),
    ">=": on_words(operator.lt),
    "==": lambda a, b: int(a != b),
    "!=": lambda a, b: int(a == b),
    "xor": on_words(operator.xor),
    "and": on_words(operator.and_),
    "button": lambda a, b: [5, [a, b]],
    "shl": on_words(lambda a, n: a << n % 64 & WORD),
    "col": lambda a, b: [0, [a, [b, 0]]],
}
BINARY |= {"sub": BINARY["-"], "lt": BINARY["<"], "gt": BINARY[">"]}
UNARY = {
    "neg": on_words(lambda a: -a % P),
    "inv": on_words(lambda a: pow(a, P - 2, P)),
    "not": on_words(lambda a: a ^ WORD),
    "log": lambda a: [4, a],
}


def turn(env):
    env.world.turns += 1
    if env.world.turns > 60:
        raise Endless
    body, depth = env.loop
    return body(env._replace(slots=env.slots[:depth]))


def program(random):
    """Its text, and a function from a world and an event to its value. The state is 10."""
    (f_text, f), (text, body) = expression(random, 2, False, False), expression(random, 5, False, True)
    preamble = "".join(f"let {name} = {at}\n" for at, name in enumerate(VARIABLES) if name != "event")
    slots = (*((name, at) for at, name in enumerate(VARIABLES) if name != "event"), ("f", f))
    return (
        f"{preamble}let f = fn(x: @, y) {{ {f_text} }};\n{text}",
        lambda world, event: body(Env(world, (("event", event), *slots))),
    )


def expression(random, depth, looping, calls):
    def part(looping=looping):
        return expression(random, depth - 1, looping, calls)

    name = random.choice(VARIABLES)
    if depth <= 0 or random.random() < 0.1:
        number = random.choice(NUMBERS)
        leaves = [(str(number), lambda env: number), ("mem", lambda env: 10), *[(name, lambda env: env.get(name))] * 3]
        return random.choice(leaves + [("(continue)", turn)] * looping)
    kind = random.choice(
        ["binary", "binary", "unary", "act", "let", "rebind", "rebind", "if", "block", "loop", "other"]
    )
    if kind == "loop":
        (last_text, last), (text, step) = part(False), part(True)
        again = random.random() < 0.7

        def body(env):
            if env.get("n") == 0:
                return last(env)
            env = env.rebind("n", env.get("n") - 1)
            return turn(env.rebind(name, step(env))) if again else step(env)

        text = f"rebind {name} = {text}; continue" if again else text
        return (
            f"(let n = 2; loop {{ if n == 0 {{ {last_text} }} else {{ rebind n = n - 1; {text} }} }})",
            lambda env: turn(env.bind("n", 2)._replace(loop=(body, len(env.slots) + 1))),
        )
    (a_text, a), (b_text, b), (c_text, c) = part(), part(), part()
    if kind == "binary":
        sign = random.choice(list(BINARY))
        text = f"{sign}({a_text}, {b_text})" if sign.isalpha() else f"({a_text} {sign} {b_text})"
        if sign in (">", "<=", "gt"):
            return text, lambda env: BINARY[sign](*reversed([b(env), a(env)]))
        return text, lambda env: BINARY[sign](a(env), b(env))
    if kind == "unary":
        function = random.choice(list(UNARY))
        return f"{function}({a_text})", lambda env: UNARY[function](a(env))
    if kind == "act":
        act = random.choice(["emit", "host", "query"])
        return f"{act}({a_text})", lambda env: env.world.act(act, a(env))
    if kind == "let":
        return f"(let {name} = {a_text}; {b_text})", lambda env: b(env.bind(name, a(env)))
    if kind == "rebind":
        return f"(rebind {name} = {a_text}\n{b_text})", lambda env: b(env.rebind(name, a(env)))
    if kind == "if":
        text = f"(if {a_text} {{ {b_text} }} else {{ {c_text} }})"
        return text, lambda env: (c if on_words(bool)(a(env)) else b)(env)
    if kind == "block":
        return f"({{ {a_text}; return {b_text} }})", lambda env: b(env.bind("_", a(env)))
    if calls and random.random() < 0.5:
        return f"f({a_text}, {b_text})", lambda env: env.get("f")(env.bind("x", a(env)).bind("y", b(env)))
    return f"(match {a_text} {{ {b_text} => {c_text} }})", lambda env: c(env) if a(env) == b(env) else 0
