"""Answers laid out for a person. Whatever came from a user passes through `safe`, so it cannot drive the terminal."""

import json
import re
import shutil
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from cell_model import show_path
from cell_model.errors import Error

Fields = dict[str, Any]

COLOURS = {
    "idle": "green", "ready": "cyan", "queued": "cyan", "running": "cyan", "sleeping": "blue", "paused": "yellow",
    "awaiting-approval": "yellow", "awaiting-executor": "yellow", "unknown-outcome": "red", "cancelled": "red",
    "result": "green", "outcome": "green", "event": "cyan", "operation": "yellow", "attempt": "yellow",
    "fault": "red", "failure": "red", "denial": "red", "doubt": "red", "cancel": "red",
}  # fmt: skip
SHORT_ID = 12
MOST_LINES = 40


def safe(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def coloured(word: str, width: int = 0) -> str:
    return click.style(word.ljust(width), fg=COLOURS.get(word))


def dim(text: str) -> str:
    return click.style(text, dim=True)


def brief(value: Any, width: int = 60) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return safe(text if len(text) <= width else text[: width - 1] + "…")


def whole(value: Any) -> str:
    width = shutil.get_terminal_size().columns - 14
    if len(text := json.dumps(value, ensure_ascii=False)) <= width:
        return safe(text)
    lines = json.dumps(value, ensure_ascii=False, indent=2).split("\n")
    shown = [safe(line if len(line) <= 2000 else line[:2000] + "…") for line in lines[:MOST_LINES]]
    more = [dim(f"… {len(lines) - MOST_LINES:,} more lines; --json gives them all")] if len(lines) > MOST_LINES else []
    return "\n".join(shown + more)


def short(text: str) -> str:
    return re.sub(r"\b[0-9a-f]{64}\b", lambda found: found[0][:SHORT_ID], text)


def when(ms: int) -> str:
    try:
        return datetime.fromtimestamp(ms / 1000).strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError):
        return "the far future"


def labelled(rows: list[tuple[str, str]]) -> str:
    width = max((len(label) for label, _ in rows), default=0) + 2
    return "\n".join(dim(label.ljust(width)) + text.replace("\n", "\n" + " " * width) for label, text in rows)


def table(headings: list[str], rows: list[list[str]], empty: str) -> str:
    if not rows:
        return dim(empty)
    widths = [max(len(row[column]) for row in (headings, *rows)) for column in range(len(headings))]
    lines = ["  ".join(coloured(text, width) for text, width in zip(row, widths, strict=True)) for row in rows]
    return "\n".join([dim("  ".join(map(str.ljust, headings, widths)).rstrip()), *lines])


def fields(answer: Fields) -> str:
    shown = [(name, value) for name, value in answer.items() if value not in (None, [], {}) or name == "state"]
    return labelled([(name, _field(name, value)) for name, value in shown])


def _field(name: str, value: Any) -> str:
    prose = isinstance(value, str) and name not in ("state", "value", "arguments", "reply")
    return "\n".join(map(safe, value.split("\n"))) if prose else whole(value)


def view(answer: Fields) -> str:
    lifecycle = "" if answer["lifecycle"] == "active" else f"  ({coloured(answer['lifecycle'])})"
    rows = [("cell", answer["cell"] + (f"  {safe(answer['name'])}" if answer["name"] else ""))]
    rows.append(
        ("status", coloured(answer["status"]) + lifecycle + (dim("  a repeat") if answer.get("duplicate") else ""))
    )
    if "state" in answer:
        rows.append(("state", whole(answer["state"])))
    rows += [("emitted", whole(value)) for value in answer["emitted"][:MOST_LINES]]
    if answer["reply"] is not None:
        rows.append(("reply", whole(answer["reply"])))
    rows += [(name, safe(answer[name])) for name in ("fault", "reason") if answer.get(name)]
    for wait in answer["pending"][:MOST_LINES]:
        attempt = f"  attempt {wait['attempt'][:SHORT_ID]} by {safe(wait['taker'])}" if wait["attempt"] else ""
        until = f"  until {when(wait['deadline'])}" if wait["deadline"] else ""
        doubt = f"\n{safe(wait['doubt'])}" if wait["doubt"] else ""
        rows.append(
            (
                "operation",
                f"{wait['operation'][:SHORT_ID]}  {wait['act']}({brief(wait['arguments'])}){attempt}{until}{doubt}",
            )
        )
    if place := answer.get("waiting_at"):
        rows.append(("waiting at", f"{safe(place['file'])}:{place['line']}:{place['column']}"))
    rows += [
        (name, f"{answer[name]:,}") for name in ("queued", "admitted", "duplicates", "faulted") if answer.get(name)
    ]
    if answer.get("grants"):
        rows.append(
            ("grants", ", ".join(a + (" (ask)" if mode == "ask" else "") for a, mode in answer["grants"].items()))
        )
    if answer.get("ungranted"):
        rows.append(
            ("ungranted", click.style(", ".join(answer["ungranted"]), fg="yellow") + dim("  `cell grant` allows one"))
        )
    rows += [("cancelled", event[:SHORT_ID]) for event in answer.get("cancelled", [])[:MOST_LINES]]
    rows.append(("head", f"{answer['head']['index']}  {answer['head']['commit'][:SHORT_ID]}"))
    if answer["next"]:
        rows.append(("next", click.style(safe(short(answer["next"])), bold=True)))
    return labelled(rows)


def cells(answer: Fields) -> str:
    rows = [
        [
            row["cell"][:SHORT_ID],
            safe(row["name"] or ""),
            row["status"] if row["lifecycle"] == "active" else row["lifecycle"],
            str(row["head"]["index"]),
            brief(row["state"], 30) if "state" in row else "",
            safe((row["fault"] or "")[:60]),
        ]
        for row in answer["cells"]
    ]
    return table(["CELL", "NAME", "STATUS", "HEAD", "STATE", "FAULT"], rows, "no cells")


def operations(answer: Fields) -> str:
    rows = [
        [
            safe(row["name"] or row["cell"][:SHORT_ID]),
            row["operation"][:SHORT_ID],
            (row["attempt"] or "")[:SHORT_ID],
            row["status"],
            when(row["at"]),
            f"{row['act']}({_noun(row, 'arguments')})",
        ]
        for row in answer["operations"]
    ]
    return table(["CELL", "OPERATION", "ATTEMPT", "STATUS", "SINCE", "ACT"], rows, "no open operations")


def _noun(record: Fields, name: str) -> str:
    if large := record.get(f"large_{name}"):
        return f"({large['bytes']:,} bytes; `cell show` gives it)"
    return brief(record[name]) if name in record else ""


STORY: dict[str, Callable[[Fields], str]] = {
    "birth": lambda r: f"{safe(r['file'])}, with the state {_noun(r, 'state')}",
    "event": lambda r: f"{_noun(r, 'value')}  from {safe(short(r['origin']))}",
    "carried": lambda r: f"from {r['former_commit'][:SHORT_ID]}  {safe(r['note'])}",
    "reservation": lambda r: f"{r['steps']:,} steps",
    "emit": lambda r: _noun(r, "value"),
    "checkpoint": lambda r: f"suspends at line {r['line']}",
    "operation": lambda r: f"{r['act']}({_noun(r, 'arguments')})" + ("  asks for approval" if r["ask"] else ""),
    "approval": lambda r: f"by {safe(r['by'])}",
    "attempt": lambda r: f"number {r['number']}, by {safe(r['taker'])}",
    "retry": lambda r: "automatic" if r["automatic"] else "asked for",
    "outcome": lambda r: _noun(r, "value"),
    "denial": lambda r: r["act"],
    "send": lambda r: (
        f"{_noun(r, 'value')}  to {safe(short(r['target']))}" + (f" at {when(r['due'])}" if r["due"] else "")
    ),
    "delivery": lambda r: f"of {r['message'][:SHORT_ID]}",
    "result": lambda r: _noun(r, "state"),
    "fault": lambda r: safe(r["reason"]) + (f"  (line {r['line']})" if r["line"] else ""),
    "lifecycle": lambda r: r["lifecycle"] + (f": {safe(r['reason'])}" if r["reason"] else ""),
    "grant": lambda r: f"{r['act']}: {r['mode'] or 'revoked'}",
    "upgrade": lambda r: (
        f"to {safe(r['file'])}" + (f", with the state {_noun(r, 'state')}" if r["migration_source"] else "")
    ),
}


def tell(record: Fields) -> str:
    return STORY[record["kind"]](record) if record["kind"] in STORY else safe(record.get("reason", ""))


def commit(entry: Fields) -> str:
    lines = [
        f"{click.style(str(entry['index']), bold=True)}  {dim(entry['commit'][:SHORT_ID] + '  ' + when(entry['at']))}"
    ]
    for record in entry["records"]:
        lines.append(f"   {coloured(record['kind'], 12)}{dim(record['id'][:8])}  {tell(record)}")
    return "\n".join(lines)


def history(answer: Fields) -> str:
    more = [] if answer["next"] is None else [dim(f"more: add --after {answer['next']}")]
    return "\n".join([*map(commit, answer["history"]), *more])


def _change(change: Fields) -> str:
    path = safe(show_path(change["path"]) if change["path"] else "the state")
    sign, colour = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}[change["change"]]
    values = " → ".join(brief(change[side]) for side in ("before", "after") if side in change)
    return f"{click.style(sign, fg=colour)} {path}: {values}"


def changes(answer: Fields) -> str:
    return "\n".join(map(_change, answer["changes"])) or dim("no changes")


def rehearsal(answer: Fields) -> str:
    lines = [f"{answer['different']:,} of {answer['events']:,} past events would go differently. Nothing was changed."]
    for found in answer["differences"]:
        lines.append(f"commit {found['index']}: the {found['what']}")
        if "changes" in found:
            lines += [f"  {_change(change)}" for change in found["changes"]]
        else:
            lines += [f"  was       {brief(found['recorded'], 100)}", f"  would be  {brief(found['replayed'], 100)}"]
    if answer["ungranted"]:
        lines.append(click.style(f"not granted: {', '.join(answer['ungranted'])}", fg="yellow"))
    return "\n".join(lines)


def results(answer: Fields) -> str:
    lines = [
        f"{found['score']:6.2f}  {dim(safe(found['id']))}\n        {brief(found['content'], 200)}"
        for found in answer["results"]
    ]
    return "\n".join(lines) or dim("nothing found")


def run(answer: Fields) -> str:
    if answer["status"] != "done":
        return fields({name: answer.get(name) for name in ("run", "status", "arguments", "next", "continue")})
    return "\n".join(safe(line.expandtabs(4)) for line in ["", *str(answer.get("answer", "")).splitlines()])


def states(answer: Fields) -> str:
    rows = [
        [
            safe(row["name"]),
            row["particle"][:SHORT_ID],
            row["at"],
            safe(row["pack"] or "-"),
            "-" if row["notes"] is None else f"{row['notes']:,}",
        ]
        for row in answer["states"]
    ]
    facts = [
        ("deployed", safe(answer["deployed"])),
        ("notes", f"{answer['notes']:,}"),
        ("starters", ", ".join(starter["name"] for starter in answer["starters"])),
        ("saved", f"{len(rows)} of {answer['quota']}; backups last {answer['retention_days']} days"),
    ]
    return labelled(facts) + "\n\n" + table(["NAME", "PARTICLE", "SAVED", "PACK", "NOTES"], rows, "no saved states")


def checks(answer: Fields) -> str:
    marks = {True: click.style("ok   ", fg="green"), False: click.style("fix  ", fg="red")}
    return labelled([(check["name"], marks[check["ok"]] + safe(check["detail"])) for check in answer["checks"]])


def refusal(error: Error) -> str:
    lines = [safe(line.expandtabs(1)) for line in short(str(error)).split("\n")]
    return click.style(f"error ({error.code}): ", fg="red", bold=True) + "\n".join(lines)


LAYOUTS: dict[str, Callable[[Fields], str]] = {
    layout.__name__: layout
    for layout in (fields, view, cells, operations, commit, history, changes, rehearsal, results, run, states, checks)
}
