"""Agent memory. Each command prints what its route gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from cell.extras import import_extra
from cell_cli.common import command, group, open_node, show
from cell_model.errors import Invalid

if TYPE_CHECKING:
    from cell_agent.memory import Memory


@contextmanager
def open_memory(*, create: bool = False) -> Iterator["Memory"]:
    module = import_extra("cell_agent.memory", "agent")
    with open_node(create=create, long=True) as node:
        yield module.Memory(node)


@group("memory", "cell memory search 'deploy days'")
def memory_group() -> None:
    """Keep and search what agents remember."""


@command("add", "cell memory add 'Deploys are frozen on Fridays' --type decision --tag ops", under=memory_group)
@click.argument("content", metavar="TEXT")
@click.option("--type", metavar="TYPE", help="fact, lesson, decision, snippet or semantic.  [default: fact]")
@click.option("--tag", "tags", metavar="TAG", multiple=True)
@click.option("--namespace", metavar="NAME", help="org, team, project or user.  [default: project]")
@click.option("--importance", type=float, help="From 0 to 1.  [default: 0.5]")
@click.option("--level", "abstraction_level", type=int, help="0 an observation, 1 a summary, 2 a principle.")
@click.option("--ttl", "ttl_seconds", type=float, metavar="SECONDS", help="How long it lives.")
@click.option("--nonce", help="Makes it safe to repeat.")
def add(tags: tuple[str, ...], **fields: Any) -> None:
    """Add a note."""
    with open_memory(create=True) as memory:
        note = memory.notes.add(tags=[*tags], **fields)
    show(note)


@command("search", "cell memory search 'when can we deploy?' --limit 3", under=memory_group)
@click.argument("query")
@click.option("--limit", type=int, default=10, show_default=True)
@click.option("--kind", "kinds", metavar="KIND", multiple=True, help="Only this of note, artifact and turn.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only what has one of these.")
@click.option("--namespace", metavar="NAME", help="Only the notes in it.")
def search(kinds: tuple[str, ...], tags: tuple[str, ...], **asked: Any) -> None:
    """Search notes, artifacts and the turns of open scopes."""
    with open_memory() as memory:
        results = memory.search(kinds=[*kinds], tags=[*tags], **asked)
    show({"results": results, "total": len(results)}, "results")


@command("compact", "cell memory compact", under=memory_group)
@click.option("--scope", "scope_id", metavar="ID", help="Only this one.")
def compact(scope_id: str | None) -> None:
    """Add open scopes' turns to the hot summary and the notes, by the agent's model if one is set."""
    module = import_extra("cell_agent.summarising", "agent")
    with open_node(long=True) as node:
        memory = import_extra("cell_agent.memory", "agent").Memory(node)
        done = memory.compact(module.model_summariser(node), scope_id=scope_id)
    show(done)


@command("gc", "cell memory gc", under=memory_group)
def gc() -> None:
    """Delete the notes and artifacts that have outlived their time."""
    with open_memory() as memory:
        done = memory.gc()
    show(done)


@command("import", "cell memory import team-notes/", under=memory_group)
@click.argument("path")
def import_cards(path: str) -> None:
    """Add or update notes from Markdown cards. A bad card does not stop the others."""
    with open_memory(create=True) as memory:
        done = memory.import_cards(path)
    show(done)
    if done.refused:
        first = done.refused[0]
        raise Invalid(f"files refused: {len(done.refused):,}; the others are in. {first.file}: {first.error}")


@command("export", "cell memory export team-notes/", under=memory_group)
@click.argument("folder", metavar="DIR")
def export_cards(folder: str) -> None:
    """Write each note as a Markdown card."""
    with open_memory() as memory:
        done = memory.export_cards(folder)
    show(done)
