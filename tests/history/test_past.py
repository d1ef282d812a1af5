"""Time travel, forks and upgrades."""

import pytest

import cell
from support import COUNTER, TOOL, kinds

TALLY = "let m = ~mem; rebind m[event] = get(m, event, 0) + 1; m"


def test_inspect_at_gives_what_inspect_gave_then(node):
    tool, then = node.create(TOOL, allow=["host"]), []
    for n in range(60):
        tool.submit(n)
        then.append(tool.inspect())
        if n % 2:
            taken = tool.take(then[-1].operation)
            then.append(tool.inspect())
            tool.fail(taken.operation, taken.attempt, "no") if n % 3 else tool.outcome(
                taken.operation, taken.attempt, n
            )
            tool.cancel() if n % 3 else None
    assert then[-1].head.index > 128
    for view in then:
        assert dict(tool.inspect(at=view.head.index)) == dict(view)
    with pytest.raises(cell.NotFound):
        tool.inspect(at=10_000)


def test_diff_names_the_changed_paths(node):
    tally = node.create(TALLY, initial={str(n): n for n in range(20_000)})
    tally.submit_many(["7", "new"])
    assert tally.diff(0, 2).changes == [
        {"path": ["7"], "change": "changed", "before": 7, "after": 8},
        {"path": ["new"], "change": "added", "after": 1},
    ]
    assert "state" not in tally.history().history[0].records[0]
    assert len(tally.show(tally.id).state) == 20_000


def test_every_link_can_be_followed(sh):
    tool = sh.create(TOOL, "--allow", "host")
    done = sh.follow_next(sh.follow_next(sh("submit", tool, '"<b>\\" --> x"')))
    with cell.open(sh.store) as node:
        waiting, seen = [done["head"]["commit"]], {}
        while waiting:
            shown = node.cell(tool).show(waiting.pop()[:10])
            seen[shown.id] = shown.kind
            links = [id for link in shown.links.values() for id in (link if isinstance(link, list) else [link])]
            waiting += [id for id in links if id and id not in seen]
    assert {"birth", "source", "program", "event", "operation", "attempt", "outcome", "result"} <= set(seen.values())
    graph = sh.run("history", tool, "--format", "mermaid").stdout
    assert graph.startswith("flowchart") and "r2_0 --> r3_0" in graph and "<b>" not in graph
    story = sh.on_terminal("history", tool)
    assert story.index("event") < story.index("operation") < story.index("attempt") < story.index("outcome")


def test_a_fork_takes_no_work_and_no_revoked_grant(node):
    tool = node.create(TOOL, allow=["host", "emit"], initial=5, name="tool")
    taken = tool.take(tool.submit(1).operation)
    made, fork = tool.fork(name="fork"), node.cell("fork")
    assert (made.status, made.state, kinds(fork)) == ("idle", 5, ["birth"])
    assert fork.submit(1).operation != taken.operation
    tool.outcome(taken.operation, taken.attempt, 1)
    tool.revoke("emit")
    early = node.cell(tool.fork(at=0).cell).inspect()
    assert (early.state, early.grants, tool.fork().state) == (5, {"host": "allow"}, 6)


def test_a_live_invocation_finishes_on_its_old_code(node):
    tool = node.create(TOOL, allow=["host"], name="tool")
    taken = tool.take(tool.submit(1).operation)
    tool.submit(10)
    with pytest.raises(cell.Conflict):
        tool.upgrade("~mem * event", migrate="~mem")
    tool.upgrade("~mem * event")
    assert tool.outcome(taken.operation, taken.attempt, 4).state == 40
    assert tool.verify().ok
    assert node.create("~mem * event", allow=["host"], name="tool").id == tool.id


def test_a_migration_is_part_of_the_upgrade_or_nothing_happens(node):
    counter = node.create(COUNTER, initial=3)
    new = "({total: ~mem.total + event})"
    for migration, refusal in [
        ("~mem.x", cell.Faulted),
        ("host(1)", cell.Invalid),
        ("while true {} 1", cell.Limit),
        ("(", cell.Syntax),
    ]:
        with pytest.raises(refusal):
            counter.upgrade(new, migrate=migration)
    assert counter.submit(1).head.index == 1
    assert counter.upgrade(new, migrate="{total: ~mem}").state == {"total": 4}
    assert counter.submit(1).state == {"total": 5}
    assert counter.verify().ok


def test_a_dry_run_reports_where_new_code_would_differ():
    calls = []
    node = cell.testing.Node(adapters=[cell.adapter("host")(lambda e: calls.append(1) or e.arguments * 2)])
    tool = node.create(TOOL, allow=["host"])
    tool.submit_many([1, 2, 3, 4])
    head = tool.inspect().head

    def rehearse(source, **options):
        report = tool.upgrade(source, dry_run=True, **options)
        return [difference.what for difference in report.differences], report.ungranted

    assert rehearse("host(event) + ~mem") == ([], [])
    assert rehearse("[~mem[0] + host(event)]", migrate="[~mem]") == ([], [])
    changed = 'match event { 1 => host::audit(1), 2 => host(2) * 100, 3 => fail("no"), _ => ~mem }'
    assert rehearse(changed) == (["act", "state", "fault", "act"], ["audit"])
    assert (tool.inspect().head, len(calls)) == (head, 4)
