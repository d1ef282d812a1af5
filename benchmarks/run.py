"""Measure cell beside its peers, and print a table of ratios.

It exits with 1 if a measurement fails or gives a wrong result. A missed target only shows in the table.
"""

import argparse
import json
import os
import platform
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import report
from harness import HERE
from probes import Bench, Probe
from rows import GROUPS, HEADLINE, LEADING, WORKFLOWS, Figure, Row

RESULTS = re.compile(r"(?<=<!-- results -->\n).*?(?=<!-- /results -->)", re.DOTALL)
PAGE, README = Path("docs", "performance.md"), Path("README.md")


def parse_arguments() -> argparse.Namespace:
    names = "\n".join(f"  {group}: {' '.join(row.name for row in rows)}" for group, rows in GROUPS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"groups and rows:\n{names}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"groups or rows; `workflows` is {' '.join(WORKFLOWS)} (default: all)")
    add("--seconds", type=float, default=1.0, help="the timed part of a measurement (default: %(default)s)")
    add("--rounds", type=int, default=3, help="measurements behind each median (default: %(default)s)")
    add("--minutes", type=float, default=inf, help="leave out the later rounds that would not end in this time")
    add("--scale", type=float, default=1.0, help="multiplies the size of the large cases (default: %(default)s)")
    add("--directory", default="/var/tmp", help="holds the stores, so it must be on a disk (default: %(default)s)")
    add("--no-peers", action="store_true", help="leave out the peers other than eventsourcing")
    add("--json", action="store_true", help="print the rows and every sample as JSON")
    add("--write", action="store_true", help=f"put the results in {PAGE} and {README}")
    add("--project", type=Path, default=HERE.parent, help="the directory of those pages (default: this project)")
    options = parser.parse_args()
    if "workflows" in options.names:
        options.names += WORKFLOWS
    if unknown := set(options.names) - {"workflows", *GROUPS, *(row.name for rows in GROUPS.values() for row in rows)}:
        parser.error(f"no group or row is called {min(unknown)!r}; --help lists them")
    if not all(value > 0 for value in (options.seconds, options.rounds, options.minutes, options.scale)):
        parser.error("--seconds, --rounds, --minutes and --scale must be above zero")
    if not os.path.isdir(options.directory):
        parser.error(f"there is no directory {options.directory}")
    for page in (options.project / PAGE, options.project / README):
        if options.write and not (page.is_file() and RESULTS.search(page.read_text("utf-8"))):
            parser.error(f"{page} needs the lines <!-- results --> and <!-- /results -->")
    return options


def chosen_rows(names: Sequence[str]) -> list[Row]:
    return [row for group, rows in GROUPS.items() for row in rows if not names or {group, row.name} & {*names}]


def runnable(rows: Sequence[Row], with_peers: bool) -> Iterator[Row]:
    """The rows without their absent peers. One that is left with no reference is dropped."""

    def is_present(figure: Figure) -> bool:
        driver = figure.probe.driver
        return not (driver and driver.needs) or (with_peers and driver.is_installed())

    for row in rows:
        if not isinstance(row.reference, Sequence):
            yield row
        elif present := [*filter(is_present, row.reference)]:
            yield row._replace(reference=present)


def probes_of(row: Row) -> list[Probe]:
    return [figure.probe for figure in (row.ours, *(row.reference if isinstance(row.reference, Sequence) else ()))]


def conditions(options: argparse.Namespace, rounds: int, minutes: float) -> str:
    scaled = "" if options.scale == 1 else f" The large cases are scaled by {options.scale:g}, whatever their rows say."
    method = "One round" if rounds == 1 else f"Medians of {rounds} rounds"
    return (
        f"{method} of {options.seconds:g} s, taken in {minutes:.1f} minutes on "
        f"{time.strftime('%Y-%m-%d')}: {platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}.{scaled}"
    )


def write_pages(project: Path, results: Sequence[report.Result], setting: str, chart: str) -> None:
    """Both pages are given this run's figures alone, so that none from an earlier run stands beside them."""
    by_name = {result.name: result for result in results}

    def brief_table(names: Sequence[str]) -> str:
        return report.table([by_name[name] for name in names if name in by_name], report.BRIEF_HEADINGS)

    picture = (project / PAGE).with_suffix(".svg")
    picture.write_text(chart, "utf-8")
    image = f"![Orders a second, for cell and its peers]({picture.name})"
    replace_results(
        project / PAGE, [brief_table(LEADING), setting, image, "## Every row of that run", report.table(results)]
    )
    replace_results(project / README, [brief_table(HEADLINE)])


def replace_results(page: Path, paragraphs: Sequence[str]) -> None:
    section = "\n" + "".join(f"{paragraph}\n\n" for paragraph in paragraphs)
    page.write_text(RESULTS.sub(lambda _: section, page.read_text("utf-8")), "utf-8")


def main() -> int:
    options, start = parse_arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def announce(news: str) -> None:
        print(f"{time.monotonic() - start:5.0f} s  {news}", file=sys.stderr)

    chosen = chosen_rows(options.names)
    rows = [*runnable(chosen, not options.no_peers)]
    with TemporaryDirectory(prefix="bench-", dir=os.path.abspath(options.directory)) as directory:
        bench = Bench(directory, options.seconds, options.scale, announce)
        probes = [probe for row in rows for probe in probes_of(row)]
        rounds = bench.run(probes, options.rounds, deadline=start + options.minutes * 60)
    for probe, reason in bench.failures.items():
        print(f"\n{probe} failed:\n{reason}", file=sys.stderr)
    if absent := sorted({row.name for row in chosen} - {row.name for row in rows}):
        print(f"Left out, for want of a peer (see benchmarks/install_peers.sh): {' '.join(absent)}", file=sys.stderr)

    samples = {probe: taken for probe, taken in bench.samples.items() if probe not in bench.failures}
    results = [report.judge(row, samples) for row in rows]
    setting = conditions(options, rounds, (time.monotonic() - start) / 60)
    if options.json:
        every_sample = [{"probe": str(probe), "figures": taken} for probe, taken in samples.items()]
        print(json.dumps({"conditions": setting, "rows": [row._asdict() for row in results], "samples": every_sample}))
    else:
        print(f"{report.table(results)}\n\n{setting}")
    if options.write and not bench.failures:
        write_pages(options.project, results, setting, report.chart(samples))
    return 1 if bench.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
