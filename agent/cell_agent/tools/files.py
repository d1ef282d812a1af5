"""Reading, listing and searching files, and replacing one.

A path is judged once its links are resolved, and is then opened one step at a time with links refused. So a link
that appears between the two makes the call fail, and cannot lead it elsewhere.
"""

import codecs
import io
import json
import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TextIO
from uuid import uuid4

import cell
from cell_agent.policy.places import UNSEARCHED, Place
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools.tool import Call, Tool

LARGEST_FILE = 16 * 2**20
SEARCH_SECONDS = 10
MOST_MATCHES = 200
LONGEST_MATCH = 300
NOTE_LENGTH = 100
MATCHER = Path(__file__).with_name("matcher.py")


def read_file(call: Call) -> str:
    first = int(call.arguments.get("line", 1))
    with definite(call):
        lines = _text(call.path()).readlines()
    if first > max(len(lines), 1):
        raise cell.Failed(f"the file has only {len(lines)} lines")
    # The first line is always given, and then as many as fit beside the note that says where to go on.
    last, room = first, call.settings.output - NOTE_LENGTH - (len(lines[first - 1]) if lines else 0)
    while last < len(lines) and len(lines[last]) <= room:
        room -= len(lines[last])
        last += 1
    more = f"[{len(lines)} lines in all; go on with line={last + 1}]" if last < len(lines) else ""
    return "".join(lines[first - 1 : last]) + more


def list_files(call: Call) -> str:
    with definite(call):
        entries = [name + "/" * os.path.isdir(place.real) for name, place in _entries(call, call.path())]
    return "\n".join(entries) or "[no files]"


def search_files(call: Call) -> str:
    seconds = min(SEARCH_SECONDS, call.settings.timeout)
    root = call.path()
    with definite(call), tempfile.TemporaryFile() as found:
        root.lstat()
        line = [sys.executable, "-I", "-S", "-Wignore", str(MATCHER), str(seconds), str(MOST_MATCHES)]
        matcher = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=found, stderr=found, env={}, encoding="ascii")
        with suppress(BrokenPipeError), matcher:  # It stops reading when it has enough, or its time is up.
            print(json.dumps(call.arguments["pattern"]), file=matcher.stdin)
            for place in _files(call, call.find(root)):
                if matcher.poll() is not None:
                    break
                if not fnmatchcase(place.real.name, call.arguments.get("glob", "*")):
                    continue
                with suppress(cell.Failed, PermissionError, FileNotFoundError, NotADirectoryError):
                    print(json.dumps([place.name, _text(place.real).read()]), file=matcher.stdin)
        found.seek(0)
        if matcher.wait() > 0:
            raise cell.Failed(f"the pattern is not a regular expression: {found.read().decode().strip()}")
        rows = [json.loads(row) for row in found if row.endswith(b"\n")]
    lines = [f"{name}:{number}: {call.secrets.clip(text, LONGEST_MATCH)}" for name, number, text in rows]
    if matcher.returncode:
        lines.append(f"[stopped after {seconds} seconds; use a simpler pattern or a narrower path]")
    elif len(rows) == MOST_MATCHES:
        lines.append(f"[stopped at {MOST_MATCHES} matches]")
    return "\n".join(lines) or "[no matches]"


def replace_file(call: Call, data: bytes) -> None:
    """Replace the whole file or none of it, and return once that is durable."""
    path, draft = call.path(), f".{uuid4().hex}.part"
    with definite(call), _folder(path.parent, make=True) as folder:
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                with suppress(FileNotFoundError):
                    os.fchmod(file.fileno(), os.lstat(path.name, dir_fd=folder).st_mode & 0o777)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
            raise
        try:
            os.fsync(folder)
        except OSError as error:
            raise cell.Unsure(f"the file was written, but may not last: {error.strerror}") from None


@contextmanager
def definite(call: Call) -> Iterator[None]:
    """An error from the file system in this block means that nothing happened, so the model can be told of it."""
    try:
        yield
    except OSError as error:
        raise cell.Failed(f"{call.arguments.get('path', '.')}: {error.strerror}") from None


@contextmanager
def _folder(path: Path, make: bool = False) -> Iterator[int]:
    """Open a folder. Those that `make` creates are removed again on an error, so that a failure leaves no trace."""
    with ExitStack() as stack:
        folder = None
        for part in path.parts:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                    stack.push(partial(_remove_after_error, part, folder))
            folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        assert folder is not None
        yield folder


def _remove_after_error(name: str, parent: int | None, error_type: object, *_: object) -> None:
    if error_type is not None:
        with suppress(OSError):  # It stays if it has gained a file.
            os.rmdir(name, dir_fd=parent)


def read_bytes(path: Path) -> bytes:
    with _folder(path.parent) as folder:
        if not stat.S_ISREG(os.lstat(path.name, dir_fd=folder).st_mode):
            raise cell.Failed(f"{path.name} is not a plain file; for a folder, use list_files")
        with open(os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise cell.Failed(f"{path.name} is larger than the limit of 16 MiB")
    return data


def _text(path: Path) -> TextIO:
    data = read_bytes(path)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not wide and b"\0" in data:
        raise cell.Failed(f"{path.name} is not text")
    return io.TextIOWrapper(io.BytesIO(data), "utf-16" if wide else "utf-8-sig", errors="replace")


def _entries(call: Call, path: Path) -> Iterator[tuple[str, Place]]:
    """Give what is in a folder, less whatever the call or `read_file` may not reach."""
    with _folder(path) as folder:
        names = sorted(os.listdir(folder))
    for name in names:
        if call.may_read(place := call.find(path / name)):
            yield name, place


def _files(call: Call, root: Place) -> Iterator[Place]:
    waiting, seen = [root], {root.real}
    while waiting:
        place = waiting.pop()
        if os.path.isdir(place.real):
            with suppress(OSError):
                inner = [found for name, found in _entries(call, place.real) if name not in UNSEARCHED]
                for found in reversed(inner):
                    if found.real not in seen:
                        seen.add(found.real)
                        waiting.append(found)
        else:
            yield place


PATH = TEXT | {"description": "Relative to the workspace"}
FOLDER = PATH | {"default": "."}
TOOLS = (
    Tool(
        "read_file",
        "Read a text file. A long one comes in parts; `line` is where to start.",
        record({"path": PATH}, line={"type": "integer", "minimum": 1}),
        "read_only",
        read_file,
        ["path"],
    ),
    Tool("list_files", "List a folder.", record({}, path=FOLDER), "read_only", list_files, ["path"]),
    Tool(
        "search_files",
        "Find the lines that match a Python regular expression. `glob`, such as *.py, picks files by name.",
        record({"pattern": TEXT | {"maxLength": 1000}}, path=FOLDER, glob=TEXT | {"maxLength": 200}),
        "read_only",
        search_files,
        ["path"],
    ),
)
