"""Notes as Markdown files with front matter."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

import cell
from cell import Row
from cell_agent.memory.entities import LONGEST_CONTENT, NOTE, check_text, created_at
from cell_agent.memory.tiers import SECTIONS

FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.S | re.M)
LARGEST_FILE = 16 * LONGEST_CONTENT
LONGEST_ID = 200
SUFFIXES = (".md", ".markdown")
NO_CARDS = frozenset({"readme.md", "skill.md", "skills", "runs"})  # what an agent can do is never a note
ALWAYS = ("id", "type", "tags", "namespace", "importance", "created_at")
WHEN_SET = ("abstraction_level", "sources", "ttl_seconds", "metadata")
TEXTS = ("id", "type", "tags", "scope", "namespace", "created_at", "sources")


class Tier(NamedTuple):
    name: str  # `hot`, or a section of the bootstrap tier
    text: str


def _tidy(body: str) -> str:
    """Without what editors change unasked: the kind of line end, and blank space around the text."""
    return re.sub(r"\A\s*\n", "", re.sub(r"\r\n?", "\n", body).rstrip())


# Writing


def render(note: Mapping[str, Any]) -> str:
    front = {"scope" if name == "namespace" else name: note[name] for name in ALWAYS}
    front |= {name: note[name] for name in WHEN_SET if note[name]}
    body = _tidy(note["content"])
    if body != note["content"]:
        front["exact"] = note["content"]
    return f"---\n{yaml.dump(front, Dumper=_Dumper, sort_keys=False, allow_unicode=True)}---\n\n{body}\n"


class _Dumper(yaml.SafeDumper):
    """Escapes line ends, so that no value can look like the end of the front matter, or be changed by an editor."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if data.isprintable() else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def file_name(id: str) -> str:
    """A plain name, and another for each id even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]", "_", id.lower())[:100]
    return (
        f"{id}.md"
        if plain == id and f"{id}.md" not in NO_CARDS
        else f"{plain}.{hashlib.sha256(id.encode()).hexdigest()[:12]}.md"
    )


def write_folder(notes: Iterable[Row], folder: str | os.PathLike[str]) -> int:
    count = 0
    try:
        os.makedirs(folder, exist_ok=True)
        for note in notes:
            draft = Path(folder, f".{os.urandom(8).hex()}.draft")
            with open(draft, "xb") as file:
                file.write(render(note).encode())
            draft.replace(Path(folder, file_name(note.id)))  # a link of that name is replaced, not followed
            count += 1
    except OSError as error:
        raise cell.Storage(f"cards could not be written to {os.fspath(folder)}: {error.strerror}") from None
    return count


# Reading


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise cell.Invalid("the front matter has an alias (*); write the value out, or put it in quotes")
        node = super().compose_node(parent, index)
        if isinstance(node, yaml.MappingNode) and len({str(key.value) for key, _ in node.value}) < len(node.value):
            raise cell.Invalid("the front matter has a name twice; keep one")
        return node


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def _front(text: str) -> dict[str, Any]:
    """YAML would make 7 of the id 007 and false of the tag `no`, so fields of text are read as they are spelled."""
    try:
        loader = _Loader(text)
        if (node := loader.get_single_node()) is None:
            return {}
        typed, spelled = loader.construct_document(node), yaml.BaseLoader("").construct_document(node)
    except (yaml.YAMLError, RecursionError, ValueError, LookupError) as error:
        line = f" at line {mark.line + 2}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise cell.Invalid(f"the front matter is not valid YAML{line}: {getattr(error, 'problem', error)}") from None
    if not isinstance(typed, dict):
        raise cell.Invalid("the front matter must be lines of `name: value`")
    return {
        str(name).lower(): spelled.get(name, value) if str(name).lower() in TEXTS else value
        for name, value in typed.items()
        if value not in (None, "")
    }


def parse(text: str) -> dict[str, Any]:
    """A note's fields, with its id."""
    if not (parts := FRONT_MATTER.fullmatch(text)):
        raise cell.Invalid("a card begins with front matter, between two lines of ---")
    front, body = _front(parts[1]), _tidy(parts[2])
    exact = front.pop("exact", None)
    id = front.pop("id", None) or f"card_{hashlib.sha256(body.encode()).hexdigest()[:20]}"
    if not check_text("id", id, LONGEST_ID).isprintable():
        raise cell.Invalid("`id` has a control character")
    if "scope" in front:
        front["namespace"] = front.pop("scope")
    fields = {name: front.pop(name) for name in (*ALWAYS, *WHEN_SET) if name in front}
    fields |= {name: fields[name].lower() for name in ("type", "namespace") if isinstance(fields.get(name), str)}
    if isinstance(fields.get("tags"), str):
        fields["tags"] = [tag.strip() for tag in fields["tags"].split(",") if tag.strip()]
    if isinstance(fields.get("importance"), str):
        with suppress(ValueError):  # it stays text, and is refused as that
            fields["importance"] = float(fields["importance"])
    note = NOTE.new(fields | {"content": exact if isinstance(exact, str) and _tidy(exact) == body else body})
    note |= {"id": id, "metadata": note["metadata"] | front}
    cell.Part(note).particle  # noqa: B018 - refuses what is not JSON, before it can spoil a batch
    return note


def is_same(card: Mapping[str, Any], stored: Mapping[str, Any] | None) -> bool:
    if stored is None or (card["created_at"] or created_at(stored)) != created_at(stored):
        return False
    return all((stored[name] or None) == (value or None) for name, value in card.items() if name != "created_at")


def _read(file: Path) -> dict[str, Any] | Tier:
    if not file.is_file():
        raise cell.Invalid("it is not a plain file")
    if file.stat().st_size > LARGEST_FILE:
        raise cell.Limit(f"a card is at most {LARGEST_FILE:,} bytes")
    text = file.read_text("utf-8-sig")
    if not FRONT_MATTER.fullmatch(text):
        name = file.stem.lower().replace("-", "_")
        if name in SECTIONS:
            return Tier(name, _tidy(text))
        if name in ("hot", "hot_summary") or file.parent.name == "hot":
            return Tier("hot", _tidy(text))
    return parse(text)


@contextmanager
def noting(file: Path, refused: list[Row]) -> Iterator[None]:
    """List the file if it is refused, and go on."""
    try:
        yield
    except (cell.Invalid, cell.Limit) as error:
        refused.append(Row(file=str(file), error=str(error)))
    except UnicodeError:
        refused.append(Row(file=str(file), error="it is not UTF-8; save it with that encoding"))
    except OSError as error:
        refused.append(Row(file=str(file), error=error.strerror))


def read_folder(
    path: str | os.PathLike[str], refused: list[Row], skipped: list[str]
) -> Iterator[tuple[Path, dict[str, Any] | Tier]]:
    root = Path(path).expanduser()
    if not root.exists():
        raise cell.NotFound(f"there is no file or folder {os.fspath(path)!r}")
    files = sorted(file for file in root.rglob("*") if file.suffix.lower() in SUFFIXES and not file.is_dir())
    first: dict[str, Path] = {}
    for file in files if root.is_dir() else [root]:
        if NO_CARDS.intersection(part.lower() for part in file.relative_to(root).parts):
            skipped.append(str(file))
            continue
        with noting(file, refused):
            card = _read(file)
            if not isinstance(card, Tier) and first.setdefault(card["id"], file) != file:
                raise cell.Invalid(f"{first[card['id']]} has the same id; give each card its own")
            yield file, card
