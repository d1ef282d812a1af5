"""Notes as Markdown files with front matter."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

import cell
from cell import Row
from cell_agent.memory.entities import LONGEST_CONTENT, NOTE, NOTE_TYPES, check_text, created_at
from cell_agent.memory.owners import LONGEST_ID
from cell_agent.memory.tiers import SECTIONS

FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.S | re.M)
LARGEST_FILE = 16 * LONGEST_CONTENT
SUFFIXES = (".md", ".markdown")
RESERVED = ("readme.md", "skill.md")  # An import skips files of these names.
ALWAYS = ("id", "type", "tags", "namespace", "importance", "created_at")
WHEN_SET = ("user_id", "agent_id", "abstraction_level", "sources", "ttl_seconds", "metadata")
NUMBERS = {"importance": float, "ttl_seconds": float, "abstraction_level": int}
FIELD_LINE = re.compile(r"([^\W\d][\w -]*):[ \t]+(\S.*)")
ITEM_LINE = re.compile(r"([ \t]*-[ \t]+)(#\S.*)")
BLOCK_START = re.compile(r".*[:-][ \t]+[|>][+-]?\d?[ \t]*")
HASHTAG = re.compile(r"(?<=[\[,])([ \t]*)(#[^\s,\]]+)")


class Tier(NamedTuple):
    name: str  # It is `hot`, or a section of the bootstrap tier.
    text: str


def _tidy(body: str) -> str:
    """Remove what editors change unasked: the kind of line end, and blank space around the text."""
    return re.sub(r"\A\s*\n", "", re.sub(r"\r\n?", "\n", body).rstrip())


# Writing


def render(note: Mapping[str, Any]) -> str:
    front = {"scope" if name == "namespace" else name: note[name] for name in ALWAYS}
    front |= {name: note[name] for name in WHEN_SET if note[name]}
    body = _tidy(note["content"])
    if body != note["content"]:
        front["exact"] = note["content"]
    written = yaml.dump(front, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=LARGEST_FILE)
    return f"---\n{written}---\n\n{body}\n"


class _Dumper(yaml.SafeDumper):
    """Escapes line ends, so that no value can look like the end of the front matter, or be changed by an editor.

    It also never folds a line, since reading looks at each line alone.
    """

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if data.isprintable() else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def file_name(id: str) -> str:
    """Return a plain name, which differs for each id even on a file system that ignores case."""
    plain = re.sub(r"[^a-z0-9_-]", "_", id.lower())[:100]
    return (
        f"{id}.md"
        if plain == id and f"{id}.md" not in RESERVED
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
            draft.replace(Path(folder, file_name(note.id)))  # A link of that name is replaced, and not followed.
            count += 1
    except OSError as error:
        raise cell.Storage(f"cards could not be written to {os.fspath(folder)}: {error.strerror}") from None
    return count


# Reading


class _Loader(yaml.SafeLoader):
    """A plain value is a number, a boolean or null only if JSON would spell that the same way.

    So `01234`, `12:30`, `NO`, `1.10` and dates stay as they were written, where YAML would change them.
    """

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode:
            return "plain" if implicit[0] else "tag:yaml.org,2002:str"
        return super().resolve(kind, value, implicit)

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise cell.Invalid("the front matter has an alias (*); write the value out, or put it in quotes")
        node = super().compose_node(parent, index)
        if isinstance(node, yaml.MappingNode):
            if len({str(key.value) for key, _ in node.value}) < len(node.value):
                raise cell.Invalid("the front matter has a name twice; keep one")
            for key, _ in node.value:
                key.tag = "tag:yaml.org,2002:str"
        return node


def _plain(loader: _Loader, node: Any) -> Any:
    with suppress(ValueError):
        if _spelling(value := json.loads(node.value, parse_constant=str)) == node.value:
            return value
    return None if node.value in ("", "~") else node.value


def _spelling(value: Any) -> str:
    """Return how an exported card spells a number, a boolean or null."""
    if isinstance(value, int) and abs(value) >= 2**256:
        return ""
    return str(yaml.safe_dump(value)).partition("\n")[0]


_Loader.add_constructor("plain", _plain)


def _as_written(text: str) -> str:
    """Put in quotes what people type as text and YAML reads otherwise, as in `title: Plan: autumn` and `- #ops`."""
    lines, block_indent = [], None
    for line in text.split("\n"):
        indent = len(line) - len(line.lstrip())
        if block_indent is not None and (indent > block_indent or not line.strip()):
            lines.append(line)  # The lines of a block of text are left alone.
            continue
        block_indent = indent if BLOCK_START.fullmatch(line) else None
        if item := ITEM_LINE.fullmatch(line.rstrip()):
            line = item[1] + json.dumps(item[2], ensure_ascii=False)
        elif field := FIELD_LINE.fullmatch(line.rstrip()):
            name, value = field.groups()
            if value[0] == "[":
                line = f"{name}: " + (value if '"' in value or "'" in value else HASHTAG.sub(r'\1"\2"', value))
            elif value[0] not in "\"'{|>&*!" and re.search(r":(\s|$)|(^|\s)#\S|^[@`%]", value.partition(" # ")[0]):
                line = f"{name}: {json.dumps(value, ensure_ascii=False)}"
        lines.append(line)
    return "\n".join(lines)


def _front(text: str) -> dict[str, Any]:
    try:
        front = yaml.load(_as_written(text), _Loader)
    except (yaml.YAMLError, RecursionError, ValueError, LookupError) as error:
        line = f" at line {mark.line + 2}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise cell.Invalid(f"the front matter is not valid YAML{line}: {getattr(error, 'problem', error)}") from None
    if not isinstance(front, dict | None):
        raise cell.Invalid("the front matter must be lines of `name: value`")
    return {name.lower(): value for name, value in (front or {}).items() if value not in (None, "")}


def _typed(name: str, value: Any) -> Any:
    """A value of one of a note's own fields. One that does not fit is left as it is, and is refused as that."""
    if name in NUMBERS:
        with suppress(ValueError):
            return NUMBERS[name](value) if isinstance(value, str) else value
    if isinstance(value, bool | int | float):
        value = _spelling(value)
    if name not in ("tags", "sources"):
        return value
    if isinstance(value, str):
        return [part.strip() for part in re.split(r",|\s(?=#)", value) if part.strip()]
    return [_typed("item", item) for item in value if item is not None] if isinstance(value, list) else value


def parse(text: str) -> dict[str, Any]:
    """A note's fields, with its `id` if the card has one."""
    parts = FRONT_MATTER.fullmatch(text)
    if not parts and re.match(r"\s*---[ \t]*\n[\w-]+:", text):
        raise cell.Invalid("the front matter has no end; close it with a line of ---")
    front, body = (_front(parts[1]), _tidy(parts[2])) if parts else ({}, _tidy(text))
    exact = front.pop("exact", None)
    if "scope" in front:
        front["namespace"] = front.pop("scope")
    fields = {name: _typed(name, front.pop(name)) for name in (*ALWAYS, *WHEN_SET) if name in front}
    id = fields.pop("id", None)
    if id is not None and not check_text("id", id, LONGEST_ID).isprintable():
        raise cell.Invalid("`id` has a control character")
    if isinstance(written := fields.get("type"), str):
        fields["type"] = written.lower()
        if fields["type"] not in NOTE_TYPES:  # Other tools have types of their own, such as `note`.
            fields["type"], front["type"] = "fact", written
    if isinstance(fields.get("namespace"), str):
        kind, slash, name = fields["namespace"].partition("/")
        fields["namespace"] = kind.lower() + slash + name
    note = NOTE.new(fields | {"content": exact if isinstance(exact, str) and _tidy(exact) == body else body})
    note["metadata"] = note["metadata"] | front
    del note["supersedes"]
    cell.Part(note).particle  # noqa: B018 - It refuses what is not JSON, before that can spoil a batch.
    return note if id is None else note | {"id": id}


def is_same(card: Mapping[str, Any], stored: Mapping[str, Any] | None) -> bool:
    if stored is None or (card["created_at"] or created_at(stored)) != created_at(stored):
        return False
    fields = card.keys() - {"created_at"}
    return all((stored.get(name) or None) == (card[name] or None) for name in fields)


def read_text(file: Path) -> str:
    if not file.is_file():
        raise cell.Invalid("it is not a plain file")
    if (size := file.stat().st_size) > LARGEST_FILE:
        raise cell.Limit(f"it is {size:,} bytes, and a card is at most {LARGEST_FILE:,} bytes")
    return file.read_text("utf-8-sig")


def read(file: Path) -> dict[str, Any] | Tier | None:
    """Gives None for a file with nothing in it."""
    text = read_text(file)
    if not text.strip():
        return None
    parts, name = FRONT_MATTER.fullmatch(text), file.stem.lower().replace("-", "_")
    if name in SECTIONS and (not parts or file.parent.name == "bootstrap"):
        return Tier(name, _tidy(parts[2] if parts else text))
    if not parts and (name in ("hot", "hot_summary") or file.parent.name == "hot"):
        return Tier("hot", _tidy(text))
    return parse(text)
