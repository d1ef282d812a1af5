"""The table: what is measured, what it is compared with, and the target for their ratio."""

from collections.abc import Sequence
from typing import NamedTuple

from database import INITDB
from harness import HERE
from probes import PRIVATE_NETWORK, Driver, Probe


class Figure(NamedTuple):
    probe: Probe
    name: str = "per_second"
    title: str = ""  # what it is, where it serves as a reference; by default its driver


class Target(NamedTuple):
    at_least: bool
    ratio: float

    def is_met(self, ours: float, reference: float) -> bool:
        return ours >= self.ratio * reference if self.at_least else ours <= self.ratio * reference


class Row(NamedTuple):
    name: str
    work: str
    ours: Figure
    reference: Sequence[Figure] | float  # the best of those that are installed, or a fixed bound
    target: Target | None


def at_least(ratio: float) -> Target:
    return Target(True, ratio)


def at_most(ratio: float) -> Target:
    return Target(False, ratio)


def bounded(name: str, work: str, ours: Figure, bound: float) -> Row:
    return Row(name, work, ours, bound, at_most(1))


def grows(name: str, work: str, probes: Sequence[Probe], figure: str, most: float) -> Row:
    """A large case against a small one."""
    large, small = probes
    return Row(name, work, Figure(large, figure), [Figure(small, figure, f"at {small.size:,}")], at_most(most))


def sized(function: str, *sizes: int, once: bool = False) -> list[Probe]:
    return [Probe(function, size, once=once) for size in sizes]


def on(stores: Sequence[Probe], function: str, *, once: bool = False) -> list[Probe]:
    return [store.then(function, once=once) for store in stores]


THREADS = Driver("cell, threads", "cell_threads")
ASYNCIO = Driver("cell, asyncio", "cell_asyncio")
WORKER = Driver("cell, separate worker", "cell_worker")
HTTP = Driver("cell, over HTTP", "cell_http")
EVENTSOURCING = Driver("eventsourcing", "eventsourcing")
RESTATE = Driver("Restate", "restate", "restate-server", PRIVATE_NETWORK)
DBOS = Driver("DBOS", "dbos", "dbos")
DBOS_POLLING = Driver("DBOS", "dbos_polling", "dbos")
TEMPORAL = Driver("Temporal", "temporal", "temporal")
LANGGRAPH = Driver("LangGraph", "langgraph", "python")
POSTGRES = Driver("cell, PostgreSQL", "cell_postgres")
DBOS_POSTGRES = Driver("DBOS, PostgreSQL", "dbos_postgres", "dbos")
OPTIONAL = [RESTATE, DBOS, TEMPORAL, LANGGRAPH]


def python(driver: Driver) -> Driver:
    return driver._replace(title=f"{driver.title}, in Python", in_python=True)


def orders(driver: Driver, callers: int = 64) -> Figure:
    return Figure(Probe("workloads:orders", callers, driver))


def order_rows(name: str, work: str, ours: Figure, peer: Driver, in_rune: float, in_python: float) -> list[Row]:
    """A row for each language, against as many callers of the peer."""
    assert ours.probe.driver
    theirs = [orders(peer, ours.probe.size)]
    python_figure = orders(python(ours.probe.driver), ours.probe.size)
    return [
        Row(name, f"{work}, in rune", ours, theirs, at_least(in_rune)),
        Row(f"{name}-python", f"{work}, in Python", python_figure, theirs, at_least(in_python)),
    ]


def call(driver: Driver) -> Figure:
    return Figure(Probe("workloads:calls", 1, driver))


def wake(driver: Driver) -> Figure:
    return Figure(Probe("workloads:wakes", 1, driver), "ms")


def serial(driver: Driver) -> Figure:
    return Figure(Probe("workloads:events", 1, driver))


def crowd(driver: Driver, name: str = "per_second", title: str = "") -> Figure:
    return Figure(Probe("workloads:events", 64, driver), name, title)


def effect(driver: Driver) -> Figure:
    return Figure(Probe("workloads:effects", 1, driver))


def new_process(driver: Driver) -> Figure:
    return Figure(Probe("workloads:new_process", 1, driver), "ms")


def disk(driver: Driver, events: int) -> Figure:
    return Figure(Probe("workloads:disk", events, driver, once=True, scales=False), "bytes")


def tail(name: str, work: str, driver: Driver) -> Row:
    return Row(name, work, crowd(driver, "p99_ms"), [crowd(driver, "median_ms", "the median")], at_most(5))


MILLION, TENTH, HUNDREDTH = sized("stores:history", 1_000_000, 100_000, 10_000, once=True)
HUNDRED = Probe("stores:history", 100)
SLEEPERS = sized("stores:sleepers", 100_000, 10_000, once=True)

WAKES = [wake(DBOS_POLLING), wake(RESTATE), *([wake(DBOS_POSTGRES)] if INITDB else [])]
NODES = Probe("nodes:side_by_side", 6)
CROWDS = [crowd(peer) for peer in (EVENTSOURCING, *OPTIONAL)]
LINES = sized("scaling:lines", 200_000, 50_000, once=True)
RESUME = on([Probe("stores:invocation", 5_000, once=True), Probe("stores:invocation", 100)], "scaling:resume")
AFTER_EVENTS = on([MILLION, HUNDRED], "scaling:submit")
AMONG_CELLS = on([SLEEPERS[0], Probe("stores:sleepers", 100)], "scaling:submit")
FLEETS = [Probe("fleets:orders", 100_000, once=True), Probe("fleets:orders", 100)]
FLEET = on(FLEETS, "fleets:reading")
WHERE = FLEETS[0].then("fleets:search", once=True)
LOOP = sized("scaling:append_and_act", 5_000, 1_000)
PAST = on([MILLION, HUNDRED], "scaling:past")
VERIFY = on([MILLION, TENTH], "scaling:verify", once=True)
EXPORT = on([MILLION, TENTH], "scaling:export", once=True)
IDLE = SLEEPERS[0].then("scaling:idle_worker", once=True)
EVENT = sized("large:event", 10_000_000, 1_000_000, once=True)
PROGRAM = sized("large:program", 5_000, 500, once=True)
INBOX = sized("large:inbox", 100_000, 10_000, once=True)
LISTING = on(SLEEPERS, "large:listing", once=True)
UPKEEP = on([TENTH, HUNDREDTH], "large:upkeep", once=True)
LINEAR = 15  # for ten times the input, with room for caches that the small case fits in

RUNE_TARGETS = {"arithmetic": 3, "mixed": 3, "calls": 6, "maps": 6, "lists": 6, "text": 6}

# fmt: off
GROUPS: dict[str, list[Row]] = {
    "orders": [
        *order_rows("orders-threads", "64 orders at once on threads", orders(THREADS), RESTATE, 2, 1.5),
        *order_rows("orders-asyncio", "64 orders at once on asyncio", orders(ASYNCIO), RESTATE, 2, 1.5),
        *order_rows("orders-http", "64 orders at once over HTTP", orders(HTTP), RESTATE, 1.25, 1.25),
        *order_rows("orders-worker", "64 orders at once through `cell work`", orders(WORKER), RESTATE, 1.25, 1.25),
        *order_rows("order", "One order at a time", orders(THREADS, 1), DBOS, 5, 5),
        *order_rows("order-asyncio", "One order at a time on asyncio", orders(ASYNCIO, 1), DBOS, 5, 5),
        *order_rows("order-commits", "One order at a time", orders(THREADS, 1), EVENTSOURCING, 1, 1),
        *order_rows("order-commits-asyncio", "One order at a time on asyncio", orders(ASYNCIO, 1), EVENTSOURCING, 1, 1),
    ],
    "shared": [
        *order_rows("postgres-order", "One order at a time on PostgreSQL", orders(POSTGRES, 1), DBOS_POSTGRES, 3, 3),
        *order_rows("postgres-orders", "64 orders at once on PostgreSQL", orders(POSTGRES), DBOS_POSTGRES, 10, 10),
        Row("nodes", "Six PostgreSQL nodes, with a 20 ms flush", Figure(NODES, "together_per_second"),
            [Figure(NODES, "alone_per_second", "one node")], at_least(5)),
    ] if INITDB else [],
    "actors": [
        Row("serial", "One event at a time", serial(THREADS), [serial(EVENTSOURCING)], at_least(1.6)),
        Row("serial-asyncio", "One event at a time on asyncio", serial(ASYNCIO), [serial(EVENTSOURCING)],
            at_least(1.2)),
        Row("effect", "An event with an effect", effect(THREADS), [effect(EVENTSOURCING)], at_least(1.4)),
        Row("effect-asyncio", "An event with an effect on asyncio", effect(ASYNCIO), [effect(EVENTSOURCING)],
            at_least(1.1)),
        Row("call", "A `call` between two cells", call(THREADS), [call(RESTATE)], at_least(3)),
    ],
    "waits": [
        Row("wake", "From an event to a waiting workflow's next effect, in rune", wake(THREADS), WAKES, at_most(1 / 3)),
        Row("wake-python", "From an event to a waiting workflow's next effect, in Python", wake(python(THREADS)), WAKES,
            at_most(1 / 3)),
    ],
    "others": [
        Row("orders-others", "64 orders at once on threads, in rune", orders(THREADS),
            [orders(peer) for peer in (EVENTSOURCING, DBOS, TEMPORAL)], None),
        Row("order-others", "One order at a time, in rune", orders(THREADS, 1),
            [orders(peer, 1) for peer in (RESTATE, TEMPORAL)], None),
    ],
    "events": [
        Row("serial-others", "One event at a time", serial(THREADS), [*map(serial, OPTIONAL)], None),
        Row("asyncio", "64 asyncio callers on 64 cells", crowd(ASYNCIO), CROWDS, at_least(4)),
        Row("threads", "64 threads on 64 cells", crowd(THREADS), CROWDS, at_least(3)),
        tail("asyncio-p99", "64 asyncio callers: p99", ASYNCIO),
        tail("threads-p99", "64 threads: p99", THREADS),
    ],
    "effects": [
        *(
            Row(f"effect-{peer.module}", "Event with one effect, in process", effect(THREADS), [effect(peer)], target)
            for peer, target in [
                (RESTATE, at_least(8)), (DBOS, at_least(8)), (TEMPORAL, at_least(8)), (LANGGRAPH, None),
            ]
        ),
        Row("worker", "Effect through `cell work`", effect(WORKER), [effect(EVENTSOURCING)], None),
        Row("worker-restate", "Effect through `cell work`", effect(WORKER), [effect(RESTATE)], at_least(3)),
    ],
    "postgres": [
        Row(f"postgres-{name}", f"On PostgreSQL: {work}", figure(POSTGRES), [figure(DBOS_POSTGRES)], at_least(ratio))
        for name, work, figure, ratio in [
            ("serial", "one caller", serial, 5), ("effect", "one effect", effect, 5),
            ("threads", "64 threads", crowd, 15),
        ]
        if INITDB
    ],
    "http": [
        Row("http-serial", "One caller over HTTP", serial(HTTP), [serial(RESTATE)], at_least(3)),
        Row("http-crowd", "64 callers over HTTP", crowd(HTTP), [crowd(RESTATE)], at_least(1.5)),
    ],
    "startup": [
        Row("new-process", "`cell submit` as a new process", new_process(THREADS), [new_process(EVENTSOURCING)],
            at_most(1.25)),
        bounded("imports", "`cell submit`: heavy imports", Figure(HUNDRED.then("scaling:heavy_imports"), "modules"), 0),
    ],
    "bulk": [
        Row("submit-many", "`submit_many`, 1,000,000 events", Figure(MILLION), [serial(EVENTSOURCING)], at_least(8)),
        grows("submit-many-memory", "`submit_many`, 1,000,000 events: memory", [MILLION, TENTH], "peak_mb", 1.5),
        Row("lines", "`submit --lines`, 200,000 events", Figure(LINES[0]), [serial(EVENTSOURCING)], at_least(8)),
        grows("lines-memory", "`submit --lines`, 200,000 events: memory", LINES, "peak_mb", 1.5),
    ],
    "growth": [
        grows("resume", "Resume after 5,000 acts", RESUME, "call_ms", 1.3),
        grows("resume-command", "Resume after 5,000 acts, new process", RESUME, "command_ms", 1.3),
        grows("after-events", "Submit after 1,000,000 events", AFTER_EVENTS, "call_ms", 1.3),
        grows("after-events-command", "Submit after 1,000,000 events, new process", AFTER_EVENTS, "command_ms", 1.3),
        grows("among-cells", "Submit among 100,000 cells", AMONG_CELLS, "call_ms", 1.3),
        grows("among-cells-command", "Submit among 100,000 cells, new process", AMONG_CELLS, "command_ms", 1.3),
        grows("list-page", "First page of `list --program`, 100,000 cells", FLEET, "page_ms", 1.5),
        grows("pending-page", "First page of `pending`, 100,000 cells", FLEET, "pending_ms", 1.5),
        grows("status", "`status`, 100,000 cells", FLEET, "status_ms", 1.5),
        grows("scrape", "The metrics of 100,000 cells", FLEET, "scrape_ms", 1.5),
        bounded("where", "CPU for `--where` over 100,000 cells", Figure(WHERE, "cpu_ms"), 3000),
        grows("one-key", "One key changed of 100,000", sized("scaling:one_key", 100_000, 100), "ms", 2),
        grows("loop-time", "Append and act 5,000 times: time a turn", LOOP, "ms", 1.5),
        grows("loop-bytes", "Append and act 5,000 times: bytes a turn", LOOP, "bytes", 1.5),
    ],
    "rune": [
        bounded(f"rune-{kind}", f"rune, {kind}: time over CPython's", Figure(Probe("scaling:rune"), f"{kind}_times"),
                most)
        for kind, most in RUNE_TARGETS.items()
        if (HERE / "rune_speed.py").exists()
    ],
    "footprint": [
        bounded("disk", "Disk for each counter event", disk(THREADS, 5_000), 330),
        Row("disk-restate", "Disk for each counter event", disk(THREADS, 5_000), [disk(RESTATE, 500)], at_most(0.5)),
        bounded("memory", "Memory of a node that touches 1,000,000 cells",
                Figure(Probe("stores:counters", 1_000_000, once=True), "peak_mb"), 500),
        bounded("idle-cpu", "Idle worker, 100,000 sleeping cells: CPU", Figure(IDLE, "cpu_percent"), 1),
        bounded("idle-memory", "Idle worker, 100,000 sleeping cells: memory", Figure(IDLE, "peak_mb"), 200),
    ],
    "history": [
        grows("inspect-at", "`inspect --at` in 1,000,000 commits", PAST, "inspect_ms", 1.5),
        grows("last-page", "Last history page of 1,000,000 commits", PAST, "page_ms", 1.5),
        Row("verify", "`verify`, 1,000,000 commits", Figure(VERIFY[0]),
            [serial(THREADS)._replace(title="one caller")], at_least(5)),
        grows("verify-memory", "`verify`, 1,000,000 commits: memory", VERIFY, "peak_mb", 1.5),
        grows("export-memory", "`export`, 1,000,000 commits: memory", EXPORT, "peak_mb", 1.5),
    ],
    "large": [
        grows("event-text", "10 MB event of text", EVENT, "text_ms", LINEAR),
        grows("event-records", "10 MB event of records", EVENT, "records_ms", LINEAR),
        grows("event-command", "10 MB event of records, `cell submit`", EVENT, "command_ms", LINEAR),
        grows("state-read", "Reading a 10 MB state", EVENT, "read_ms", LINEAR),
        grows("program-create", "5,000-line program, `cell create`", PROGRAM, "create_ms", LINEAR),
        grows("program-submit", "5,000-line program, `cell submit`", PROGRAM, "submit_ms", LINEAR),
        grows("inbox-fill", "Filling a 100,000-event inbox", INBOX, "fill_ms", LINEAR),
        grows("inbox-drain", "Draining a 100,000-event inbox", INBOX, "drain_ms", LINEAR),
        grows("list", "`cell list`, 100,000 cells", LISTING, "list_ms", LINEAR),
        grows("list-faulted", "`cell list --faulted`, 100,000 cells", LISTING, "faulted_ms", LINEAR),
        grows("pending", "`cell pending`, 100,000 operations", LISTING, "pending_ms", LINEAR),
        grows("import", "`import`, 100,000 commits", UPKEEP, "import_ms", LINEAR),
        grows("show", "`show`, the oldest of 100,000 commits", UPKEEP, "show_ms", LINEAR),
        grows("dry-run", "`upgrade --dry-run`, 100,000 commits", UPKEEP, "rehearse_ms", LINEAR),
        grows("purge", "`purge`, 100,000 commits", UPKEEP, "purge_ms", LINEAR),
    ],
}
# fmt: on

# The groups behind the published figures. The name `workflows` chooses them all.
WORKFLOWS = ["orders", "shared", "actors", "waits"]

# The rows that docs/performance.md leads with, and those that the README shows.
LEADING = [
    *("orders-threads", "orders-threads-python", "orders-asyncio-python", "orders-http-python"),
    *("orders-worker-python", "order-python", "postgres-orders-python", "effect", "call", "wake-python"),
]
HEADLINE = ["orders-threads", "orders-threads-python", "orders-http-python", "order-python", "postgres-orders-python"]


def order_bars(callers: int, ours: Sequence[Driver], peers: Sequence[Driver]) -> list[Figure]:
    return [orders(driver, callers) for driver in (*ours, *map(python, ours), *peers)]


CHART = {
    "64 orders at once": order_bars(64, [THREADS, ASYNCIO, HTTP, WORKER], [RESTATE, DBOS, TEMPORAL, EVENTSOURCING]),
    "One order at a time": order_bars(1, [THREADS, ASYNCIO], [RESTATE, DBOS, TEMPORAL, EVENTSOURCING]),
    "64 orders at once on PostgreSQL": order_bars(64, [POSTGRES], [DBOS_POSTGRES]),
}
