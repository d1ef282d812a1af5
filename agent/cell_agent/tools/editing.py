"""Writing and editing files, and the diffs that a person sees before approving either."""

import codecs
import difflib
import os
import re
from typing import NamedTuple

import cell
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools.files import PATH, definite, read_bytes, replace_file
from cell_agent.tools.tool import Call, Tool

MOST_COMPARED_LINES = 2000  # The time that a comparison takes grows faster than the number of lines.
CONTEXT_LINES = 3
LINE_END = re.compile(r"\r\n|\r|\n")
UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
WIDE_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Content(NamedTuple):
    """A file's text, which encodes to the very bytes that it was read from."""

    text: str
    encoding: str


def write_file(call: Call) -> str:
    data = call.arguments["content"].encode()
    replace_file(call, data)
    return f"wrote {len(data)} bytes to {call.arguments['path']}"


def edit_file(call: Call) -> str:
    before = _read(call)
    try:
        data = _edited(before.text, call).encode(before.encoding, "surrogateescape")
    except UnicodeError:
        raise cell.Failed(f"the new text cannot be written as {before.encoding}") from None
    replace_file(call, data)
    return f"edited {call.arguments['path']}"


def _preview_write(call: Call) -> str:
    return _diff(call, _read(call).text if os.path.lexists(call.path()) else "", call.arguments["content"])


def _preview_edit(call: Call) -> str:
    before = _read(call).text
    return _diff(call, before, _edited(before, call))


def _read(call: Call) -> Content:
    """An edit that fits or fails reveals what is in the file, so policy must also allow reading it."""
    path = call.path()
    if not call.may_read(call.places.find(path, writing=False)):
        raise cell.Failed(f"{call.arguments['path']} may not be read, so it cannot be edited")
    with definite(call):
        data = read_bytes(path)
    encoding = WIDE_ENCODINGS.get(data[:2], "utf-8")
    try:
        text = data.decode(encoding, "surrogateescape")
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise cell.Failed(f"{path.name} is not text")
    return Content(text, encoding)


def _edited(text: str, call: Call) -> str:
    """`read_file` shows every line's end as a line feed. So any kind matches here, and the file keeps its own."""
    old, new = call.arguments["old"], call.arguments["new"]
    if not new.isascii() and UNDECODED_BYTE.search(text):
        raise cell.Failed("the file is not UTF-8 and its encoding is unknown, so `new` may hold only ASCII")
    plain, old = LINE_END.sub("\n", text), old.replace("\r\n", "\n")
    if (first := plain.find(old)) < 0:
        raise cell.Failed("`old` is not in the file; read it again, and copy the text exactly")
    if plain.find(old, first + 1) >= 0 and not call.arguments.get("all"):
        raise cell.Failed("`old` is in the file more than once; give more of the text around it, or set `all`")
    ends = LINE_END.findall(text) or ["\n"]
    pieces, line = [], 0
    for index, kept in enumerate(plain.split(old)):
        if index:
            pieces.append(LINE_END.sub(ends[min(line, len(ends) - 1)], new))
            line += old.count("\n")
        *lines, rest = kept.split("\n")
        pieces += [*map(str.__add__, lines, ends[line : line + len(lines)]), rest]
        line += len(lines)
    return "".join(pieces)


def _diff(call: Call, before: str, after: str) -> str:
    """Lines that are the same at both ends are left out first, so a small change to a large file is quick."""
    # A secret of several lines would not be recognised once each line has a mark before it.
    old, new = (LINE_END.split(call.secrets.scrub(text)) for text in (before, after))
    start = max(0, _count_same(old, new) - CONTEXT_LINES)
    end = max(0, _count_same(old[start:][::-1], new[start:][::-1]) - CONTEXT_LINES)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) + len(new) > MOST_COMPARED_LINES:
        return "\n".join([f"@@ line {start + 1} @@", *(f"-{line}" for line in old), *(f"+{line}" for line in new)])
    lines = []
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES):
        lines.append(f"@@ line {start + hunk[0][1] + 1} @@")
        for change, old_from, old_to, new_from, new_to in hunk:
            lines += [(" " if change == "equal" else "-") + line for line in old[old_from:old_to]]
            lines += [] if change == "equal" else [f"+{line}" for line in new[new_from:new_to]]
    return "\n".join(lines)


def _count_same(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))


TOOLS = (
    Tool(
        "write_file",
        "Create or replace a text file, and any folders that it needs.",
        record({"path": PATH, "content": {"type": "string"}}),
        "writes_files",
        write_file,
        ["path"],
        preview=_preview_write,
    ),
    Tool(
        "edit_file",
        "Replace the exact text `old` with `new`. It must occur once, unless `all` is set.",
        record({"path": PATH, "old": TEXT, "new": {"type": "string"}}, all={"type": "boolean"}),
        "writes_files",
        edit_file,
        ["path"],
        preview=_preview_edit,
    ),
)
