"""Many cells of one program: a first page and `status` must not cost more for them, and a search must be quick."""

import time
from collections.abc import Callable, Iterator

import cell
from cell.metrics import as_text
from harness import Figures, Job, expect, median_ms, timed
from stores import YEAR_MS, populate

PAGE = 50
ORDER = f"workflow; publish({{total: event}}); sleep({YEAR_MS})"


def orders(job: Job) -> Figures:
    """`job.size` workflows that sleep for a year."""
    with cell.open(job.store) as node:
        node.deploy(ORDER, "order", allow=["sleep"])
    populate(job, lambda node, number: node.start("order", str(number), number))
    return {}


def reading(job: Job) -> Figures:
    def timings(read: Callable[[], object], wanted: object) -> Iterator[float]:
        while True:
            answer, ms = timed(read)
            expect(answer, wanted)
            yield ms

    with cell.open(job.store) as node:
        reads: dict[str, tuple[Callable[[], object], object]] = {
            "page_ms": (lambda: len(node.list(program="order", limit=PAGE)), PAGE),
            "pending_ms": (lambda: len(node.pending(limit=PAGE)), PAGE),
            "status_ms": (lambda: node.status().statuses, {"sleeping": job.size}),
            "scrape_ms": (
                lambda: f'status="sleeping",tenant="local"}} {job.size}.0' in as_text([node.status()]).decode(),
                True,
            ),
        }
        return {name: median_ms(timings(*read), job.seconds / len(reads)) for name, read in reads.items()}


def search(job: Job) -> Figures:
    """The CPU time of a `where` that looks at every cell."""
    with cell.open(job.store) as node:
        started = time.process_time()
        found = node.list(program="order", where=f"progress.total == {job.size - 1}")
        spent = time.process_time() - started
        expect([row.key for row in found], [str(job.size - 1)])
    return {"cpu_ms": spent * 1000}
