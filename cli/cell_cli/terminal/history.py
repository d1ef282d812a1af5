"""Layouts of commits, changes and dry runs."""

from collections.abc import Callable

import click

from cell_cli.terminal.text import SHORT_ID, Fields, brief, coloured, dim, noun, place, safe, short, when
from cell_model import show_path

STORY: dict[str, Callable[[Fields], str]] = {
    "birth": lambda r: f"{_code(r)}, with the state {noun(r, 'state')}",
    "event": lambda r: f"{noun(r, 'value')}  from {safe(short(r['origin']))}",
    "carried": lambda r: f"from {r['former_commit'][:SHORT_ID]}  {safe(r['note'])}",
    "reservation": lambda r: f"{r['steps']:,} steps",
    "emit": lambda r: noun(r, "value"),
    "checkpoint": lambda r: f"suspends at line {r['line']}",
    "round": lambda r: _round(r),
    "resumption": lambda r: "goes on" + (", with its past matched by the acts alone" if r["loose"] else ""),
    "operation": lambda r: f"{r['act']}({noun(r, 'arguments')})" + ("  asks for approval" if r["ask"] else ""),
    "approval": lambda r: f"by {safe(r['by'])}",
    "attempt": lambda r: f"number {r['number']}, by {safe(r['taker'])}",
    "deferral": lambda r: f"{safe(r['reason'])}  (again at {when(r['until'])})",
    "lookup": lambda r: f"number {r['number']}, by {safe(r['taker'])}",
    "retry": lambda r: "automatic" if r["automatic"] else "asked for",
    "outcome": lambda r: noun(r, "value"),
    "look": lambda r: f"wants none of the first {r['before']:,} events",
    "reception": lambda r: f"takes the event {r['event'][:8]}",
    "observation": lambda r: noun(r, "offsets" if r.get("offsets") else "drawn"),
    "progress": lambda r: noun(r, "value"),
    "cancel_request": lambda r: "forced" if r["force"] else "",
    "undone": lambda r: (
        f"{r['blocks']:,} of its undo blocks ran" + (f": {safe(r['failures'])}" if r["failures"] else "")
    ),
    "denial": lambda r: r["act"],
    "send": lambda r: (
        f"{noun(r, 'value')}  to {safe(short(r['target']))}" + (f" at {when(r['due'])}" if r["due"] else "")
    ),
    "delivery": lambda r: f"of {r['message'][:SHORT_ID]}",
    "result": lambda r: noun(r, "state"),
    "fault": lambda r: safe(r["reason"]) + (f"  (line {r['line']})" if r["line"] else ""),
    "lifecycle": lambda r: r["lifecycle"] + (f": {safe(r['reason'])}" if r["reason"] else ""),
    "grant": lambda r: f"{r['act']}: {r['mode'] or 'revoked'}",
    "upgrade": lambda r: f"to {_code(r)}" + (f", with the state {noun(r, 'state')}" if r["migration_source"] else ""),
}


def _code(record: Fields) -> str:
    return safe(record["file"]) if record["source"] else "Python code"


def _round(record: Fields) -> str:
    parts = [f"waits at {place(record)}" if record["file"] else "runs to its end"]
    parts += ["was told of the cancel"] if record["cancelled"] else []
    parts += [f"withdraws {operation[:8]}" for operation in record["withdrawn"][:3]]
    parts += [f"takes the patch {safe(name)}" for name in record["patches"]]
    return ", ".join(parts)


def tell(record: Fields) -> str:
    return STORY[record["kind"]](record) if record["kind"] in STORY else safe(record.get("reason", ""))


def commit(entry: Fields) -> str:
    lines = [
        f"{click.style(str(entry['index']), bold=True)}  {dim(entry['commit'][:SHORT_ID] + '  ' + when(entry['at']))}"
    ]
    for record in entry["records"]:
        lines.append(f"   {coloured(record['kind'], 11)} {dim(record['id'][:8])}  {tell(record)}")
    return "\n".join(lines)


def history(answer: Fields) -> str:
    more = [] if answer["next"] is None else [dim(f"more: add --after {answer['next']}")]
    return "\n".join([*map(commit, answer["history"]), *more])


def feed(answer: Fields) -> str:
    lines = []
    for entry in answer["commits"]:
        cell = safe(entry["name"] or entry["cell"][:SHORT_ID])
        lines.append(f"{cell}  {'purged' if entry.get('purged') else commit(entry)}")
    return "\n".join([*lines, dim(f"to go on: --after {answer['cursor']}")])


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
    if answer["blocked"]:
        lines.append(
            click.style("an invocation is live: `cell pause --after-current` comes before migrating", fg="yellow")
        )
    if answer["ungranted"]:
        lines.append(click.style(f"not granted: {', '.join(answer['ungranted'])}", fg="yellow"))
    return "\n".join(lines)
