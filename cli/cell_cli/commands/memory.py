"""Agent memory. Each command prints what its route gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cell.extras import import_extra
from cell_cli.common import command, group, open_node, options, show
from cell_cli.inputs import read_value
from cell_model.errors import Invalid

if TYPE_CHECKING:
    from cell_agent.memory import Memory


user_option = click.option("--user", "user_id", metavar="ID", help="The person whose notes these are.")
owner_options = options(
    user_option, click.option("--agent", "agent_id", metavar="ID", help="The agent whose notes these are.")
)
all_owners_option = click.option("--all-owners", is_flag=True, help="Whoever owns it.")
note_options = options(
    click.option("--type", metavar="TYPE", help="fact, lesson, decision, snippet or semantic.  [default: fact]"),
    click.option("--tag", "tags", metavar="TAG", multiple=True, help="Give the note a tag. Repeat it for more."),
    click.option("--namespace", metavar="NAME", help="org, team, project or user, alone or as in project/shop."),
    click.option("--importance", type=float, help="From 0 to 1.  [default: 0.5]"),
    click.option("--level", "abstraction_level", type=int, help="0 an observation, 1 a summary, 2 a principle."),
    click.option("--ttl", "ttl_seconds", type=float, metavar="SECONDS", help="How long it lives."),
    click.option("--nonce", help="Makes it safe to repeat."),
)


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
@note_options
@owner_options
@click.option("--supersedes", metavar="ID", help="The note that this one corrects.")
def add(tags: tuple[str, ...], **fields: Any) -> None:
    """Add a note."""
    with open_memory(create=True) as memory:
        note = memory.notes.add(tags=[*tags], **fields)
    show(note)


@command("list", "cell memory list --user ann", "cell memory list --all-owners", under=memory_group)
@owner_options
@all_owners_option
@click.option("--superseded", is_flag=True, help="Also the notes that were corrected.")
@click.option("--after", metavar="ID", help="The `next` of the page before.")
@click.option("--limit", type=int, default=100, show_default=True, help="At most this many notes.")
def list_notes(**asked: Any) -> None:
    """List the notes that an owner finds, oldest first."""
    with open_memory() as memory:
        page = memory.notes.list(**asked)
    show(page, "notes")


@command("show", "cell memory show deploy-rule", under=memory_group)
@click.argument("id")
@owner_options
@all_owners_option
def show_note(id: str, **who: Any) -> None:
    """Show a note."""
    with open_memory() as memory:
        note = memory.notes.get(id, **who)
    show(note)


@command("edit", "cell memory edit deploy-rule 'Deploys are frozen on Mondays'", under=memory_group)
@click.argument("id")
@click.argument("content", metavar="[TEXT]", required=False)
@note_options
@owner_options
@all_owners_option
def edit(id: str, tags: tuple[str, ...], **fields: Any) -> None:
    """Change a note's text, or its other fields."""
    given = {name: value for name, value in fields.items() if value is not None}
    with open_memory() as memory:
        note = memory.notes.update(id, tags=[*tags] or None, **given)
    show(note)


@command("forget", "cell memory forget deploy-rule", "cell memory forget --user ann --yes", under=memory_group)
@click.argument("ids", metavar="[ID]...", nargs=-1)
@owner_options
@all_owners_option
@click.option("--yes", "-y", is_flag=True, help="Confirm that all of a person's memory is to go.")
def forget(ids: tuple[str, ...], yes: bool, **who: Any) -> None:
    """Erase notes, or with --user alone a person, from the store's files and every saved state."""
    if not ids and who["user_id"] and not yes:
        raise Invalid(f"with no ID, this erases all that {who['user_id']} has, for good; to go on, add --yes")
    with open_memory() as memory:
        done = memory.forget(*ids, **who)
    show(done)


@command("search", "cell memory search 'when can we deploy?' --limit 3", under=memory_group)
@click.argument("query")
@click.option("--limit", type=int, default=10, show_default=True, help="At most this many results.")
@click.option("--kind", "kinds", metavar="KIND", multiple=True, help="Only this of note, artifact and turn.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only what has one of these.")
@click.option("--namespace", metavar="NAME", help="Only what is in it.")
@click.option("--trajectory", "trajectory_id", metavar="ID", help="Only what belongs to it, or came from it.")
@click.option("--metadata", metavar="JSON", help="Only what has each of these values in its metadata.")
@owner_options
def search(kinds: tuple[str, ...], tags: tuple[str, ...], metadata: str | None, **asked: Any) -> None:
    """Search notes, artifacts and the turns of open scopes."""
    with open_memory() as memory:
        results = memory.search(kinds=[*kinds], tags=[*tags], metadata=metadata and read_value(metadata), **asked)
    show({"results": results, "total": len(results)}, "results")


@command("compact", "cell memory compact", under=memory_group)
@click.option("--scope", "scope_id", metavar="ID", help="Only this one.")
@click.option("--principles", is_flag=True, help="Also make level-2 notes from several trajectories' summaries.")
def compact(scope_id: str | None, principles: bool) -> None:
    """Add open scopes' turns to the hot summary and the notes, by the agent's model if one is set."""
    module = import_extra("cell_agent.summarising", "agent")
    with open_node(long=True) as node:
        memory = import_extra("cell_agent.memory", "agent").Memory(node)
        agent = import_extra("cell_agent.projects", "agent").find_agent(node, Path())
        done = memory.compact(module.model_summariser(node, agent.agent_id), scope_id=scope_id, principles=principles)
    show(done)


@command("gc", "cell memory gc", under=memory_group)
def gc() -> None:
    """Delete the notes and artifacts that have outlived their time."""
    with open_memory() as memory:
        done = memory.gc()
    show(done)


@command("import", "cell memory import team-notes/", under=memory_group)
@click.argument("path")
@owner_options
def import_cards(path: str, **owner: Any) -> None:
    """Add or update notes from Markdown cards. A bad card does not stop the others."""
    with open_memory(create=True) as memory:
        done = memory.import_cards(path, **owner)
    show(done, "imported")
    if done.refused:
        first = done.refused[0]
        raise Invalid(f"files refused: {len(done.refused):,}; the others are in. {first.file}: {first.error}")


@command("export", "cell memory export team-notes/", under=memory_group)
@click.argument("folder", metavar="DIR")
@user_option
def export_cards(folder: str, user_id: str | None) -> None:
    """Write each note as a Markdown card."""
    with open_memory() as memory:
        done = memory.export_cards(folder, user_id=user_id)
    show(done)
