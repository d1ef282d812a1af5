"""Layouts of cells and their open operations."""

import click

from cell_cli.terminal.text import (
    MOST_LINES,
    SHORT_ID,
    Fields,
    brief,
    coloured,
    dim,
    grants,
    labelled,
    noun,
    place,
    safe,
    short,
    table,
    when,
    whole,
    within_tenant,
)


def view(answer: Fields) -> str:
    lifecycle = "" if answer["lifecycle"] == "active" else f"  ({coloured(answer['lifecycle'])})"
    lifecycle += dim("  pauses when this event ends") if answer.get("pausing") else ""
    lifecycle += dim("  being cancelled") if answer.get("cancelling") else ""
    rows = [("cell", answer["cell"] + (f"  {safe(answer['name'])}" if answer["name"] else ""))]
    rows.append(
        ("status", coloured(answer["status"]) + lifecycle + (dim("  a repeat") if answer.get("duplicate") else ""))
    )
    if answer.get("program"):
        ending = f"  {coloured(answer['ending'])}" if answer["ending"] else ""
        rows.append(("program", f"{safe(answer['program'])}  version {answer['version']}{ending}"))
    if answer.get("progress") is not None:
        rows.append(("progress", whole(answer["progress"])))
    if "state" in answer:
        rows.append(("state", whole(answer["state"])))
    rows += [("emitted", whole(value)) for value in answer["emitted"][:MOST_LINES]]
    if answer["reply"] is not None:
        rows.append(("reply", whole(answer["reply"])))
    rows += [(name, safe(answer[name])) for name in ("fault", "reason") if answer.get(name)]
    for wait in answer["pending"][:MOST_LINES]:
        attempt = f"  attempt {wait['attempt'][:SHORT_ID]} by {safe(wait['taker'])}" if wait["attempt"] else ""
        until = f"  until {when(wait['deadline'])}" if wait["deadline"] else ""
        until += f"  again at {when(wait['retry_at'])}" if wait["retry_at"] else ""
        doubt = "".join(f"\n{safe(wait[note])}" for note in ("doubt", "retry_reason") if wait[note])
        rows.append(
            (
                "operation",
                f"{wait['operation'][:SHORT_ID]}  {wait['act']}({brief(wait['arguments'])}){attempt}{until}{doubt}",
            )
        )
    if answer.get("unserved"):
        rows.append(("unserved", safe(answer["unserved"])))
    if answer.get("waiting_at"):
        rows.append(("waiting at", place(answer["waiting_at"])))
    rows += [
        (name, f"{answer[name]:,}") for name in ("queued", "admitted", "duplicates", "faulted") if answer.get(name)
    ]
    if answer.get("grants"):
        rows.append(("grants", grants(answer["grants"])))
    if answer.get("unused"):
        rows.append(
            ("unused", click.style(", ".join(answer["unused"]), fg="yellow") + dim("  the code has no such act"))
        )
    if commits := answer.get("half_done"):
        where = click.style(f"commit {', '.join(map(str, commits))}", fg="red")
        rows.append(("half done", where + dim("  ended early, after an effect; `cell dismiss` clears this")))
    if answer.get("ungranted"):
        rows.append(
            ("ungranted", click.style(", ".join(answer["ungranted"]), fg="yellow") + dim("  `cell grant` allows one"))
        )
    rows += [("cancelled", event[:SHORT_ID]) for event in answer.get("cancelled", [])[:MOST_LINES]]
    rows += [("redriven", event[:SHORT_ID]) for event in answer.get("redriven", [])[:MOST_LINES]]
    rows.append(("head", f"{answer['head']['index']}  {answer['head']['commit'][:SHORT_ID]}"))
    if answer["next"]:
        rows.append(("next", click.style(safe(short(answer["next"])), bold=True)))
    return labelled(rows)


def cells(answer: Fields) -> str:
    rows = [
        [
            row["cell"][:SHORT_ID],
            within_tenant(row, row["name"] or ""),
            row["status"] if row["lifecycle"] == "active" else row["ending"] or row["lifecycle"],
            str(row["head"]["index"]),
            brief(row["state"], 30) if "state" in row else "",
            safe((row["fault"] or "")[:60]),
        ]
        for row in answer["cells"]
    ]
    return table(["CELL", "NAME", "STATUS", "HEAD", "STATE", "FAULT"], rows, "no cells") + more(answer)


def operations(answer: Fields) -> str:
    rows = [
        [
            within_tenant(row, row["name"] or row["cell"][:SHORT_ID]),
            row["operation"][:SHORT_ID],
            (row["attempt"] or "")[:SHORT_ID],
            row["status"],
            when(row["at"]),
            f"{row['act']}({noun(row, 'arguments')})",
        ]
        for row in answer["operations"]
    ]
    return table(["CELL", "OPERATION", "ATTEMPT", "STATUS", "SINCE", "ACT"], rows, "no open operations") + more(answer)


def more(answer: Fields) -> str:
    return dim(f"\nfor more, add --after {answer['next']}") if answer.get("next") else ""


def many(answer: Fields) -> str:
    rows = [(name, f"{answer[name]:,}") for name in ("matched", "done")]
    for refusal in answer["refused"][:MOST_LINES]:
        rows.append(("refused", f"{safe(refusal['name'] or refusal['cell'][:SHORT_ID])}  {refusal['code']}"))
    return labelled(rows)


def faults(answer: Fields) -> str:
    rows = [
        [
            within_tenant(row, row["name"] or row["cell"][:SHORT_ID]),
            row["event"][:SHORT_ID],
            row["kind"],
            when(row["at"]),
            safe(f"{row['file']}:{row['line']}") if row["file"] else "",
            safe(row["reason"].partition("\n")[0][:100]),
        ]
        for row in answer["faults"]
    ]
    return table(["CELL", "EVENT", "KIND", "AT", "WHERE", "REASON"], rows, "no faults")
