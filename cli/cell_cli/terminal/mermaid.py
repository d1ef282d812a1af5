"""A page of history as a Mermaid flowchart: a box for each commit, and an arrow for each link between records."""

from typing import Any

import click

from cell_cli.terminal.history import tell

# A record's arrow comes from the first of these that it has, which is its nearest cause.
LINKS = ("attempt", "operation", "message", "event")


def draw(commits: list[Any]) -> str:
    lines = ["flowchart TD"]
    drawn: dict[str, str] = {}
    for commit in commits:
        index, arrows = commit["index"], []
        lines.append(f'  subgraph c{index}["commit {index}: {commit["commit"][:8]}"]')
        for position, record in enumerate(commit["records"]):
            name = drawn[record["id"]] = f"r{index}_{position}"
            lines.append(f'    {name}["{record["kind"]} {_text(click.unstyle(tell(record)))}"]')
            causes = [drawn[record[link]] for link in LINKS if record.get(link) in drawn]
            arrows += [f"  {cause} --> {name}" for cause in causes[:1]]
        lines += ["  end", *arrows]
        if commit is not commits[0]:
            lines.append(f"  c{index - 1} -.-> c{index}")
    return "\n".join(lines)


def _text(text: str) -> str:
    """Anything that Mermaid, Markdown or HTML could read as markup becomes a numbered entity."""
    return "".join(c if c.isalnum() or c in " ,." else f"#{ord(c)};" for c in text[:120])
