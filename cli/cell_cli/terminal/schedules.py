"""Layouts of timers and schedules."""

from cell_cli.terminal.text import SHORT_ID, Fields, dim, labelled, safe, table, when, within_tenant


def timers(answer: Fields) -> str:
    rows = [
        [
            within_tenant(row, row["name"] or row["cell"][:SHORT_ID]),
            row["kind"],
            when(row["due"]) + "  overdue" * row["overdue"],
            safe(row["act"]),
            safe(row["target"] or ""),
        ]
        for row in answer["timers"]
    ]
    return table(["CELL", "KIND", "DUE", "ACT", "TARGET"], rows, "no timers")


def _next(row: Fields) -> str:
    return "paused" if row["paused"] else "never" if row["next_at"] is None else when(row["next_at"])


def schedule(answer: Fields) -> str:
    return labelled(
        [
            ("schedule", safe(answer["name"]) + ("" if answer["changed"] else dim("  unchanged"))),
            ("when", safe(f"{answer['cron']}  {answer['zone']}")),
            ("target", safe(answer["target"])),
            ("next", _next(answer)),
        ]
    )


def schedules(answer: Fields) -> str:
    rows = [
        [
            within_tenant(row, row["name"]),
            *(safe(row[field]) for field in ("cron", "zone", "target")),
            _next(row),
            f"{row['fired']:,}",
            f"{row['skipped']:,}",
        ]
        for row in answer["schedules"]
    ]
    return table(["SCHEDULE", "CRON", "ZONE", "TARGET", "NEXT", "FIRED", "SKIPPED"], rows, "no schedules")
