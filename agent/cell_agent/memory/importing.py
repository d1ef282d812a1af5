"""Importing a folder of cards, or a whole `~/.celler-door` tree, and saying what became of each file."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cell
from cell import Part, Row
from cell_agent.memory import cards
from cell_agent.memory.ledger import batches, digest
from cell_agent.memory.notes import Notes, place
from cell_agent.memory.owners import Owner, Stored, inherit

# Why the files of these names, and all that is in folders of these names, are not imported.
SKIPPED = {
    "readme.md": "it describes its folder",
    "skill.md": "what an agent can do belongs in its pack",
    "skills": "what an agent can do belongs in its pack",
    "runs": "it is a record of earlier work",
    "index.json": "cell builds its own index from the cards",
}
# These are skipped only at the top of a celler-door tree. Elsewhere they may be the names of folders of cards.
SKIPPED_IN_TREE = {"sessions": "it is a record of earlier work", "audit": "it is a record of earlier work"}
# The place in cell for each setting of a celler-door tree. A pack says what an agent may do, so none is applied.
SETTINGS: dict[str, Callable[[object], str]] = {
    "tokenBudgets.bootstrapMax": lambda value: f"Memory(node, caps=Caps(bootstrap={value}))",
    "tokenBudgets.retrievedMemoryMax": lambda value: f"in agent.toml, budgets.warm = {value}",
    "network.allowDomains": lambda value: f"in agent.toml, [[policy.allow]] with domain = {json.dumps(value)}",
    "tools.execEnabled": lambda value: f"in agent.toml, run_command {'in' if value else 'left out of'} tools.builtin",
    "workspaceRoot": lambda value: f"cell agent run --workspace {value}",
}


def import_tree(
    path: str | os.PathLike[str],
    owner: Owner,
    state: Part,
    notes: Notes,
    take_tier: Callable[[cards.Tier], Row | None],
) -> Row:
    root = Path(path).expanduser()
    if not root.exists():
        raise cell.NotFound(f"there is no file or folder {os.fspath(path)!r}")
    done = Row(imported=0, unchanged=0, refused=[], skipped=[], files=[], settings=[], receipt=None)
    is_tree = (root / "memory").is_dir() or (root / "bootstrap").is_dir()
    identities, changed = Identities(state), []
    for file in _files(root):
        parts = [part.lower() for part in file.relative_to(root).parts]
        reason = _why_skipped(parts, is_tree)
        with _noting(file, done):
            if parts == ["config.json"]:
                done["settings"] = [*_settings(file)]
                outcome = "read: its settings are listed, and none is applied"
            elif reason or (parts and file.suffix.lower() not in cards.SUFFIXES):
                outcome = f"skipped: {reason or 'it is not Markdown'}"
            elif (card := cards.read(file)) is None:
                outcome = "skipped: it is empty"
            elif isinstance(card, cards.Tier):
                written = take_tier(card)
                done["receipt"] = written.receipt if written else done.receipt
                outcome = "hot summary" if card.name == "hot" else f"bootstrap section {card.name}"
            else:
                note, outcome = identities.match(file, inherit(card, [owner._asdict()]))
                changed += [note] if note else []
                done["unchanged" if outcome == "unchanged" else "imported"] += 1
            if outcome.startswith("skipped"):
                done.skipped.append(str(file))
            done.files.append(Row(file=str(file), outcome=outcome))
    for batch in batches(changed):
        done["receipt"] = notes.put(batch).receipt
    return done


def _why_skipped(parts: list[str], is_tree: bool) -> str | None:
    """`parts` is a file's path below the folder that is imported."""
    if is_tree and parts[0] in SKIPPED_IN_TREE:
        return SKIPPED_IN_TREE[parts[0]]
    if is_tree and parts[:2] == ["memory", "cards"]:  # Whatever a folder is called there, it holds cards.
        parts = parts[-1:]
    return next((SKIPPED[part] for part in parts if part in SKIPPED), None)


def _files(root: Path) -> list[Path]:
    """A repository's own files are no part of what it holds."""
    if not root.is_dir():
        return [root]
    return sorted(file for file in root.rglob("*") if not file.is_dir() and ".git" not in file.relative_to(root).parts)


@contextmanager
def _noting(file: Path, done: Row) -> Iterator[None]:
    """List the file if it is refused, and go on."""
    try:
        yield
        return
    except (cell.Invalid, cell.Limit, cell.Denied) as error:
        reason = str(error)
    except UnicodeError:
        reason = "it is not UTF-8; save it with that encoding"
    except OSError as error:
        reason = error.strerror or str(error)
    done.refused.append(Row(file=str(file), error=reason))
    done.files.append(Row(file=str(file), outcome=f"refused: {reason}"))


def _settings(file: Path) -> Iterator[Row]:
    try:
        config = json.loads(cards.read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise cell.Invalid(f"it is not JSON: {error}") from None
    for section, inner in config.items() if isinstance(config, dict) else ():
        named = (
            {f"{section}.{key}": value for key, value in inner.items()} if isinstance(inner, dict) else {section: inner}
        )
        for name, value in named.items():
            # The value of an unknown setting is not shown, since it may be a key.
            yield Row(setting=name, in_cell=SETTINGS[name](value) if name in SETTINGS else "nothing matches it")


class Identities:
    """Which note each card is. One without an id is known by its path, so that an edit updates its note."""

    def __init__(self, state: Part) -> None:
        self._state = state
        self._claims: dict[str, Path] = {}

    def match(self, file: Path, card: Stored) -> tuple[Stored | None, str]:
        """The note to write, if any, and what that does."""
        notes, tracking = self._state["notes"], {}
        if "id" not in card:
            key = digest([os.fspath(file.resolve()), Owner.of(card)])
            remembered = self._state["cards"][key].value
            tracking = {"card": key}
            # The first format named such a note after its text.
            for id in (remembered, f"card_{hashlib.sha256(card['content'].encode()).hexdigest()[:20]}"):
                is_own = id and id in notes and (id == remembered or Owner.of(notes[id].value) == Owner.of(card))
                if is_own and id not in self._claims:
                    card = card | {"id": id}
                    break
            else:
                return place(self._state, card) | {"supersedes": None} | tracking, "added"
            tracking = {} if card["id"] == remembered else tracking
        if self._claims.setdefault(card["id"], file) != file:
            raise cell.Invalid(f"{self._claims[card['id']]} has the same id; give each card its own")
        stored = notes[card["id"]].value
        note = place(self._state, card)
        if stored and any(name not in (None, own) for name, own in zip(Owner.of(note), Owner.of(stored), strict=True)):
            raise cell.Denied("a note with this id has another owner; give the card another id")
        note |= Owner.of(stored or note)._asdict()
        if cards.is_same(note, stored):
            return (note | tracking if tracking else None), "unchanged"
        return note | tracking, "updated" if stored else "added"
