"""The layout of `cell status`."""

import click

from cell_cli.terminal.text import Fields, coloured, dim, labelled, safe, table
from cell_engine.rounds.acts import PYTHON_PREFIX

ATTENTION = {
    "unknown_outcomes": ("unknown outcomes", "cell pending --status unknown-outcome"),
    "approvals": ("approvals", "cell pending --status awaiting-approval"),
    "faults": ("cells with faults", "cell faults"),
}
UNITS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000))


def status(answer: Fields) -> str:
    if "tenants" in answer:
        return "\n\n".join(
            click.style(safe(each["tenant"]), bold=True) + "\n" + status(each) for each in answer["tenants"]
        )
    needs = [
        click.style(f"{ATTENTION[reason][0]}: {count:,}", fg="red") + dim(f"  {ATTENTION[reason][1]}")
        for reason, count in answer["attention"].items()
        if count
    ]
    summary = [
        ("needs you", "\n".join(needs) or click.style("nothing", fg="green")),
        ("cells", f"{answer['cells']:,}"),
        *([("schedules", f"{answer['schedules']:,}")] if answer["schedules"] else []),
        ("timers", f"{_duration(answer['timer_lag_ms'])} late" if answer["timer_lag_ms"] else "on time"),
        ("workers", "\n".join(map(_worker, answer["workers"])) or "none"),
    ]
    programs = [(safe(row["program"] or "(no program)"), _counts(row)) for row in answer["programs"]]
    waits = [
        [
            safe(row["program"] or ""),
            row["act"] or "",
            row["status"],
            f"{row['count']:,}",
            _duration(row["oldest_age_ms"]),
        ]
        for row in answer["waiting"]
    ]
    waiting = table(["PROGRAM", "ACT", "STATUS", "COUNT", "OLDEST"], waits, "nothing waits")
    return "\n\n".join(filter(None, [labelled(summary), labelled(programs), waiting]))


def _counts(row: Fields) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {coloured(word)}" for word, count in counts.items() if count and word != "active")

    others = listed({**row["lifecycles"], **row["endings"], "faulted": row["faulted"]})
    return listed(row["statuses"]) + (f"  (of these, {others})" if others else "")


def _duration(ms: int) -> str:
    return next((f"{ms // length:,} {unit}" for unit, length in UNITS if ms >= 2 * length), f"{ms:,} ms")


def _worker(row: Fields) -> str:
    """Each Python program adds three acts of the runtime's own, which would bury the steps."""
    return safe("  ".join([row["worker"], *(act for act in row["acts"] if not act.startswith(PYTHON_PREFIX))]))
