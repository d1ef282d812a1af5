"""From samples to the table and the chart."""

import statistics
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from harness import Figures
from probes import Probe
from rows import CHART, Figure, Row

Samples = dict[Probe, list[Figures]]

UNITS = {"second": "/s", "ms": "ms", "mb": "MB", "bytes": "B", "percent": "%", "times": "x", "modules": ""}
HEADINGS = ("Row", "Work", "cell", "Reference", "Ratio", "Target", "Met")
BRIEF_HEADINGS = ("Work", "cell", "Reference", "Ratio")
RIGHT_ALIGNED = {"cell", "Ratio"}

CHART_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE_HEIGHT = 720, 230, 420, 22
CHART_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #24292f } .title { font-weight: 600 }
.paper { fill: #fff } .ours { fill: #1f6feb } .peer { fill: #a8b1bb }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .paper { fill: #0d1117 } .peer { fill: #59636e } }
"""


class Result(NamedTuple):
    """A figure is None where its measurement failed."""

    name: str
    work: str
    unit: str
    cell: float | None
    reference: float | None
    reference_is: str
    ratio: float | None
    target: str
    met: bool | None


def median(figure: Figure, samples: Samples) -> float | None:
    taken = samples.get(figure.probe)
    return statistics.median(figures[figure.name] for figures in taken) if taken else None


def title(figure: Figure) -> str:
    return figure.title or (figure.probe.driver.title if figure.probe.driver else "")


def judge(row: Row, samples: Samples) -> Result:
    ours = median(row.ours, samples)
    reference: float | None
    if isinstance(row.reference, Sequence):
        # A peer that failed might have been the best, so it leaves the row without a reference.
        failed = [figure for figure in row.reference if figure.probe not in samples]
        best_of = max if row.ours.name.endswith("per_second") else min  # All else is a cost, such as a time.
        best = failed[0] if failed else best_of(row.reference, key=lambda figure: median(figure, samples) or 0)
        reference, reference_is = median(best, samples), title(best)
    else:
        reference, reference_is = row.reference, "the bound"
    ratio = met = None
    if ours is not None and reference is not None:
        ratio = ours / reference if reference else None
        met = row.target.is_met(ours, reference) if row.target else None
    target = f"{'≥' if row.target.at_least else '≤'} {row.target.ratio:.3g}x" if row.target else ""
    unit = UNITS[row.ours.name.rpartition("_")[2]]
    return Result(row.name, row.work, unit, ours, reference, reference_is, ratio, target, met)


def quantity(value: float | None, unit: str = "") -> str:
    if value is None:
        return "failed"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number} {unit}" if unit in ("ms", "MB", "B") else number + unit


def table(results: Sequence[Result], headings: Sequence[str] = HEADINGS) -> str:
    """Markdown, padded so that it reads as well on a terminal."""
    lines = [headings, *([columns[heading] for heading in headings] for columns in map(_columns, results))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    right = [heading in RIGHT_ALIGNED for heading in headings]
    rule = tuple("-" * (width - 1) + (":" if flush else "-") for width, flush in zip(widths, right, strict=True))

    def padded(line: Sequence[str]) -> str:
        columns = zip(line, widths, right, strict=True)
        return f"| {' | '.join(text.rjust(width) if flush else text.ljust(width) for text, width, flush in columns)} |"

    return "\n".join(map(padded, [headings, rule, *lines[1:]]))


def _columns(result: Result) -> dict[str, str]:
    texts = (
        result.name,
        result.work,
        quantity(result.cell, result.unit),
        f"{quantity(result.reference, result.unit)}, {result.reference_is}",
        "" if result.ratio is None else f"{result.ratio:.2f}x",
        result.target,
        {True: "yes", False: "**no**", None: ""}[result.met],
    )
    return dict(zip(HEADINGS, texts, strict=True))


def chart(samples: Samples) -> str:
    """A panel of bars for each workload that ran, each on a linear scale of its own."""
    shapes, y = [], 0
    for heading, figures in CHART.items():
        bars = sorted(((rate, title(figure)) for figure in figures if (rate := median(figure, samples))), reverse=True)
        if bars:
            y += LINE_HEIGHT + 10
            shapes.append(f'<text class="title" x="12" y="{y}">{escape(heading)}: orders a second</text>')
        for rate, name in bars:
            y += LINE_HEIGHT
            length, kind = LONGEST_BAR * rate / bars[0][0], "ours" if name.startswith("cell") else "peer"
            shapes += [
                f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect class="{kind}" x="{LABEL_WIDTH}" y="{y - 13}" width="{length:.1f}" height="16" rx="2"/>',
                f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{y}">{quantity(rate)}</text>',
            ]
    size = f'width="{CHART_WIDTH}" height="{y + LINE_HEIGHT}"'
    frame = [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', f"<style>{CHART_STYLE}</style>"]
    return "\n".join([*frame, f'<rect class="paper" {size}/>', *shapes, "</svg>", ""])
