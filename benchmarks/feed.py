"""The feed and retention at size: `python benchmarks/feed.py page|catch-up|retention [--scale 0.1] [--store URL]`.

Each prints one JSON object. Times are CPU time, apart from the latencies beside retention.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cell

PAGE = 50
MARKER = "Qx7-private-Zk3"


def fill(node: cell.Node, cells: int, commits_each: int) -> None:
    node.deploy("~mem + event", name="counter")
    for key in range(cells):
        node.cell(f"counter/{key}").submit_many([1] * commits_each)


def cpu_seconds(work: Any) -> float:
    started = time.thread_time()
    work()
    return time.thread_time() - started


def page(store: str, scale: float) -> dict[str, float]:
    """What the last page costs after 100 commits, and after 1,000,000 of 100,000 cells."""

    def last_page_ms(node: cell.Node) -> float:
        cursor = node.feed("now").cursor
        for key in range(PAGE):
            node.cell(f"counter/{key % 10}").submit(1)
        assert len(node.feed(cursor, PAGE).commits) == PAGE
        return 1000 * min(cpu_seconds(lambda: node.feed(cursor, PAGE).commits) for _ in range(200))

    def first_page_ms(node: cell.Node) -> float:
        return 1000 * min(cpu_seconds(lambda: node.feed(None, PAGE).commits) for _ in range(200))

    with cell.open(store) as node:
        fill(node, 10, 10)
        small = {"small_first_ms": first_page_ms(node), "small_last_ms": last_page_ms(node)}
        fill(node, cells := int(100_000 * scale), 10)
        return {"cells": cells, **small, "large_first_ms": first_page_ms(node), "large_last_ms": last_page_ms(node)}


def catch_up(store: str, scale: float) -> dict[str, float]:
    """Microseconds for each event that a reader takes from the start, beside eventsourcing on SQLite."""
    from drivers.eventsourcing import Client

    events, cells = int(100_000 * scale), 100

    def read_feed() -> None:
        cursor, total = None, 0
        while (found := node.feed(cursor)).commits:
            total += sum(record.value for commit in found.commits for record in commit.records if "value" in record)
            cursor = found.cursor
        assert total == events

    def read_log(decode: bool) -> None:
        start = 1
        while notifications := peer.notification_log.select(start, 500):
            for notification in notifications if decode else ():
                peer.mapper.to_domain_event(notification)
            start = notifications[-1].id + 1

    with cell.open(store) as node, TemporaryDirectory() as folder:
        node.deploy("~mem + event", name="counter")
        Client.log_section_size = 500
        peer = Client(folder)
        for event in range(events):
            node.cell(f"counter/{event % cells}").submit(1)
            peer.add(str(event % cells))
        readers = {"cell": read_feed, "peer_decoded": lambda: read_log(True), "peer_raw": lambda: read_log(False)}
        return {f"{name}_us": min(cpu_seconds(read) for _ in range(5)) / events * 1e6 for name, read in readers.items()}


def retention(store: str, scale: float) -> dict[str, float]:
    """A steady stream of 200,000 workflows that are kept for a second, and the latency of another cell meanwhile."""
    count = int(200_000 * scale)

    def p99_beside(program: str, workflows: int) -> float:
        def stream() -> None:
            for key in range(workflows):
                node.start(program, f"{key}", MARKER if program == "brief" else "kept")

        latencies = []
        with ThreadPoolExecutor() as pool:
            streaming = pool.submit(stream)
            while not streaming.done():
                started = time.perf_counter()
                other.submit(0)
                latencies.append(time.perf_counter() - started)
                time.sleep(0.005)
            streaming.result()
        return 1000 * statistics.quantiles(latencies, n=100)[-1]

    with cell.open(store) as node:
        node.deploy("workflow; event", name="brief", keep="1s")
        node.deploy("workflow; event", name="kept")
        other = node.create("event", name="other")
        figures = {"workflows": count, "p99_with_ms": p99_beside("brief", count)}
        figures["left_at_the_end"] = len(node.list(program="brief"))
        while node.list(program="brief"):
            time.sleep(0.5)
        other.retire()
        other.purge()
    if "://" not in store:
        files = [path.read_bytes() for path in Path(store).rglob("*") if path.is_file()]
        assert not any(MARKER.encode() in content for content in files)
        figures["bytes_each"] = sum(map(len, files)) / count
    with cell.open(store) as node:
        other = node.create("event", name="another")
        return figures | {"p99_without_ms": p99_beside("kept", count)}


def main() -> None:
    cases = {"page": page, "catch-up": catch_up, "retention": retention}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--scale", type=float, default=1.0, help="The share of the full size.")
    parser.add_argument("--store", help="The address of an empty database. By default, a temporary directory.")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        figures = cases[options.case](options.store or f"{folder}/store", options.scale)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
