"""Processes that race to make one cell, while another deploys."""

import json

import cell
from support import kinds, sized

PROCESSES, KEYS = 8, sized(4, 200)
LOG = "initial []; push(~mem, event)"
RACER = """
import json, sys, cell

store, me, keys = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
with cell.open(store) as node:
    print("ready", flush=True)
    sys.stdin.readline()
    new = []
    for key in range(keys):
        order = node.start("order", key, {"n": key})
        new += [] if order.started.duplicate else [key]
        actor = node.cell(f"log/{key}")
        actor.submit(me, nonce=f"{me} to {key}")
        actor.submit("shared", nonce=f"all to {key}")
        if key == me % keys:
            node.deploy(f"workflow; [event.n, {me}]", name="order")
            node.deploy(f"initial []; push(~mem, event) // {me}", name="log", migrate="~mem")
print(json.dumps(new))
"""


def test_one_cell_and_each_event_once_across_deploys(anywhere):
    with cell.open(anywhere.store) as node:
        node.deploy("workflow; [event.n, null]", name="order")
        node.deploy(LOG, name="log")
        racers = [anywhere.python(RACER, me, KEYS, stdin=-1) for me in range(PROCESSES)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * PROCESSES
        for racer in racers:
            racer.stdin.write("go\n")
            racer.stdin.flush()
        said = [racer.communicate(timeout=120) for racer in racers]
        assert [racer.returncode for racer in racers] == [0] * PROCESSES, said

        assert sorted(key for output, _ in said for key in json.loads(output)) == list(range(KEYS))
        assert [row.version for row in node.programs()] == [PROCESSES + 1] * 2
        for key in range(KEYS):
            order, actor = node.cell(f"order/{key}"), node.cell(f"log/{key}")
            assert (order.result(timeout=30)[0], kinds(order).count("event")) == (key, 1)
            assert sorted(map(str, actor.inspect().state)) == [*map(str, range(PROCESSES)), "shared"]
        assert node.verify().cells == 2 * KEYS
