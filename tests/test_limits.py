"""Each stated limit, at the limit and just past it, in a process that may use 2 GB."""

import pytest

PRELUDE = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
import cell
node = cell.open(sys.argv[1])
MIB = 1 << 20

def nested(depth, value=0):
    for _ in range(depth):
        value = [value]
    return value

def run(source, event=0, **terms):
    return node.create(source, allow=["host", "emit"], **terms).submit(event)

def settle(value):
    tool = node.create("len(host(0))", allow=["host"])
    taken = tool.take(tool.submit(0).operation)
    tool.outcome(taken.operation, taken.attempt, value)

def shared(size):
    '''A list that counts for exactly this many bytes, and takes up a few.'''
    piece = "x" * (MIB - 5)
    return [*[piece] * (size // MIB - 1), "x" * (MIB - 8 + size % MIB)]
"""
EPILOGUE = """
at_limit, named = LIMIT
with node:
    within(at_limit)
    try:
        within(at_limit + 1)
    except cell.Limit as refusal:
        assert named in str(refusal), refusal
    else:
        sys.exit("it was not refused")
    assert run("event", 1).state == 1
"""

LIMITS = {
    "source": ('node.create("1" + " " * (n - 1))', "MIB", "1 MiB"),
    "event": ('run("len(event)", "x" * (n - 5))', "16 * MIB", "16 MiB"),
    "argument": ("""run('host(~mem); 0', initial="x" * (n - 5))""", "16 * MIB", "16 MiB"),
    "outcome": ('settle("x" * (n - 5))', "16 * MIB", "16 MiB"),
    "state": ('run("~mem", initial=shared(n))', "1024 * MIB", "1 GiB"),
    "nesting of a noun": ('run("event", nested(n)).state', "200", "200"),
    "nesting of a state": ('run("let x = 0; for i in range(event) { rebind x = [x]; } x", n)', "200", "200"),
    "nesting of source": ('run("(" * n + "1" + ")" * n)', "200", "200"),
    "call depth": ('run("fn down(n) { if n == 1 { 0 } else { down(n - 1) } } down(event)", n)', "256", "256"),
    "integers": ('run("event", n)', "2**256 - 1", "2^256"),
    "inbox": ('node.create("0").submit_many([0] * n, queue_only=True)', "100_000", "100,000"),
    "history page": ('node.create("0").history(limit=n)', "4096", "4,096"),
    "nonce": ('node.create("0").submit(0, nonce="n" * n)', "256", "256"),
}


def finish(child):
    _, complaint = child.communicate(timeout=120)
    assert child.returncode == 0, complaint


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.soak] if name == "inbox" else []) for name in LIMITS]
)
def test_it_works_at_the_limit_and_is_refused_past_it(sh, name):
    action, size, named = LIMITS[name]
    finish(sh.python(f"{PRELUDE}\nwithin = lambda n: {action}\nLIMIT = {size}, {named!r}\n{EPILOGUE}"))


GREEDY = [
    "while true { } 0",
    'let s = "x"; while true { rebind s = s + s; } 0',
    "let xs = [0]; while true { rebind xs = xs + xs; } 0",
    "let xs = [0]; for i in range(100) { rebind xs = [xs, xs]; } xs == xs",
    "let xs = [0]; for i in range(100) { rebind xs = [xs, xs]; } to_json(xs)",
    'let s = join(map(range(5000), text), ""); while true { rebind s = replace(s, "1", s); } 0',
    "while true { emit(0); } 0",
    "host.all(range(1_000_000))",
]


@pytest.mark.soak
def test_no_program_outruns_the_step_limit_or_memory(sh):
    body = (
        f"for source in {GREEDY!r}:\n try: run(source)\n except cell.Limit: continue\n sys.exit(source)\nnode.close()"
    )
    finish(sh.python(PRELUDE + body))
