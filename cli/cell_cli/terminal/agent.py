"""Layouts of the agent layer's answers."""

import click

from cell_cli.terminal.text import SHORT_ID, Fields, brief, dim, fields, labelled, safe, table, when


def results(answer: Fields) -> str:
    lines = [
        f"{found['score']:6.2f}  {dim(safe(found['id']))}\n        {brief(found['content'], 200)}"
        for found in answer["results"]
    ]
    return "\n".join(lines) or dim("nothing found")


def notes(answer: Fields) -> str:
    def line(note: Fields) -> str:
        facts = [note["id"], note["created_at"][:10], note["namespace"], note["user_id"], note["agent_id"]]
        facts += ["superseded"] if "superseded_by" in note else []
        return f"{dim(safe('  '.join(filter(None, facts))))}\n    {brief(note['content'], 200)}"

    more = [dim(f"more with --after {safe(answer['next'])}")] if answer["next"] else []
    return "\n".join([*map(line, answer["notes"]), *more]) or dim("no notes")


def imported(answer: Fields) -> str:
    """Cards are only counted, since there may be thousands."""
    others = [row for row in answer["files"] if row["outcome"] not in ("added", "updated", "unchanged")]
    lines = [f"{safe(row['file'])}: {safe(row['outcome'])}" for row in others]
    lines += [f"{safe(row['setting'])}: {safe(row['in_cell'])}" for row in answer["settings"]]
    return "\n".join([*lines, f"notes imported: {answer['imported']:,}; unchanged: {answer['unchanged']:,}"])


def run(answer: Fields) -> str:
    if answer["status"] not in ("done", "question"):
        return fields({name: answer.get(name) for name in ("run", "status", "arguments", "doubt", "next", "continue")})
    return "\n".join(safe(line.expandtabs(4)) for line in ["", *str(answer.get("answer", "")).splitlines()])


def audit(answer: Fields) -> str:
    def line(entry: Fields) -> str:
        words = [safe(str(entry[name])) for name in ("tool", "act", "model", "note") if entry.get(name)]
        if entry["kind"] == "call":
            words += [brief(entry["arguments"], 400), safe(f"{entry['verdict']} by the rule {entry['rule']}")]
        else:
            words += [f"{entry['tokens']:,} tokens"] if entry.get("tokens") else []
            words += [safe(f"by {entry['by']}")] if entry.get("by") else []
            words += [brief(entry[name], 200) for name in ("text", "reason") if entry.get(name)]
        return f"{dim(when(entry['at']))}  {entry['kind'].ljust(9)}{'  '.join(words)}"

    return "\n".join([safe(answer["run"]), *map(line, answer["log"])])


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
