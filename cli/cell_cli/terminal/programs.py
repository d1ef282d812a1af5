"""Layouts of programs and their versions."""

import click

from cell_cli.terminal.text import Fields, brief, dim, grants, labelled, place, safe, table, when, within_tenant


def _ungranted(answer: Fields) -> list[tuple[str, str]]:
    acts = click.style(", ".join(answer["ungranted"]), fg="yellow")
    return (
        [("ungranted", acts + dim("  deploy it with an --allow for each act that it uses"))]
        if answer["ungranted"]
        else []
    )


def deployment(answer: Fields) -> str:
    rows = [
        ("program", safe(answer["program"]) + dim(f"  {answer['kind']}")),
        ("version", str(answer["version"]) + ("" if answer["changed"] else dim("  unchanged"))),
    ]
    rows += [("grants", grants(answer["grants"]))] if answer["grants"] else []
    rows += [("keep", answer["keep"])] if answer["keep"] else []
    return labelled(rows + _ungranted(answer))


def programs(answer: Fields) -> str:
    rows = [
        [
            within_tenant(row, row["program"]),
            str(row["version"]),
            row["kind"] + ("" if row["code"] else ", in Python"),
            when(row["at"]),
            f"corrects {row['replaces']}" if row["replaces"] else "yes" if row["migrates"] else "",
            grants(row["grants"]),
        ]
        for row in answer["programs"]
    ]
    return table(["PROGRAM", "VERSION", "KIND", "DEPLOYED", "MIGRATION", "GRANTS"], rows, "no programs")


def fleet_rehearsal(answer: Fields) -> str:
    summary = [
        ("program", safe(answer["program"]) + dim(f"  version {answer['version']}, not deployed")),
        ("replayed", f"{answer['events']:,} events of {answer['cells']:,} cells"),
        ("different", f"{answer['different']:,}"),
    ]
    if answer["held_back"]:
        summary.append(("held back", f"{answer['held_back']:,}" + dim("  cells on whose state a migration faults")))
    rows = [
        [
            safe(row["name"]),
            str(row["index"]),
            row["what"],
            brief(row["changes"]) if "changes" in row else f"{brief(row['recorded'])} → {brief(row['replayed'])}",
        ]
        for row in answer["differences"]
    ]
    listing = "\n\n" + table(["CELL", "COMMIT", "WHAT", "DIFFERENCE"], rows, "") if rows else ""
    return labelled(summary + _ungranted(answer)) + listing


def app_check(answer: Fields) -> str:
    summary = [
        ("replayed", f"{answer['checked']:,} waiting invocations"),
        ("read", f"{answer['states']:,} actors' states"),
        ("different", f"{answer['different']:,}"),
    ]
    summary += [
        ("not in app", f"{safe(program)}, with {count:,} waiting") for program, count in answer["not_in_app"].items()
    ]
    lines = [f"{safe(row['name'])}  {dim(place(row))}\n  {safe(row['reason'])}" for row in answer["differences"]]
    if lines:
        lines.append(dim("These could not go on."))
    if any(not row["reason"].startswith("the state") for row in answer["differences"]):
        lines.append(dim("`cell.patched` lets code take a new path for new work only."))
    if any(row["reason"].startswith("the state") for row in answer["differences"]):
        lines.append(dim("An actor's class must still take its stored fields, so give a new field a new name."))
    return "\n\n".join(filter(None, [labelled(summary), "\n".join(lines)]))


def project(answer: Fields) -> str:
    written, commands = ("".join(f"\n  {safe(line)}" for line in answer[name]) for name in ("files", "commands"))
    return (
        f"The project has these files:{written}\n\n"
        f"Run its tests, which need pytest, and then take one order from start to end:{commands}"
    )
