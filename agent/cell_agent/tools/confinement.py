"""A shell line that cannot see the store, the pack or secret files.

It runs in Linux namespaces of its own, in which each of those lies under a read-only cover, and other processes,
with their environments, are out of sight. The line itself gets a further user namespace, from which the covers
cannot be lifted. Landlock will not do: it cannot close one file in a folder where new ones may be made.

A cover holds only what Git has of that path, which a command could ask Git for anyway. Were it empty, `git commit -a`
would take that for an edit.
"""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from cell_agent.policy.places import GIT_CONFIG, Places

STARTED = "confined\n"  # The script prints this once every cover is in place.
NAMESPACES = ("unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
SCRIPT = """
set -e
scratch=$1 user=$2 group=$3 line=$4 number=0
shift 4
mount -t tmpfs covers "$scratch/covers"
cp -R "$scratch/made/." "$scratch/covers"
mount -o remount,ro -t tmpfs covers "$scratch/covers"
for path; do
    mount --bind "$scratch/covers/$number" "$path"
    number=$((number + 1))
done
cd "$PWD"
unshare --map-user="$user" --map-group="$group" sh -c 'echo confined; exec sh -c "$0"' "$line"
"""
WAY_OUT = (
    "It takes Linux, with util-linux and user namespaces. To run commands without that, with all your rights, "
    "set `confine = false` in the pack's [tools]"
)
CREDENTIALS = re.compile(
    rb"(?<=://)[^/@\s]*@|^\s*[\w-]*(extraheader|token|password|secret|helper)[\w-]*\s*=.*", re.I | re.M
)


def confined(line: str, places: Places, scratch: Path) -> list[str]:
    """Return the program to run in place of the shell. `scratch` is an empty folder."""
    for name in ("made", "covers"):
        (scratch / name).mkdir()
    hidden: list[str] = []
    for path in places.closed():
        if _make_cover(path, scratch / "made" / str(len(hidden)), places.workspace):
            hidden.append(str(path))
    return [*NAMESPACES, "sh", "-c", SCRIPT, "sh", str(scratch), str(os.getuid()), str(os.getgid()), line, *hidden]


def _make_cover(path: Path, cover: Path, workspace: Path) -> bool:
    """Make what a command sees in the place of `path`. Return False if there is nothing in it to hide."""
    if path.match(GIT_CONFIG) and os.access(path, os.R_OK):
        settings = path.read_bytes()
        if needed := bool(CREDENTIALS.search(settings)):
            cover.write_bytes(CREDENTIALS.sub(b"", settings))
        return needed
    cover.mkdir() if path.is_dir() else cover.touch()
    rows = _git(workspace, "ls-files", "--stage", "-z", "--", path) if path.is_relative_to(workspace) else b""
    for row in rows.split(b"\0")[:-1]:
        facts, _, name = os.fsdecode(row).partition("\t")
        mode, blob, _ = facts.split()
        if ".." in Path(name).parts:  # An index can be forged.
            continue
        with suppress(OSError):  # The index may have a file where there is now a folder, or the reverse.
            file = cover / (workspace / name).relative_to(path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_git(workspace, "cat-file", "blob", blob))
            file.chmod(0o755 if mode == "100755" else 0o644)
    return True


def _git(workspace: Path, *arguments: str | Path) -> bytes:
    """Return what Git prints, which is nothing if there is no repository or no Git."""
    with suppress(OSError):
        line = ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", *arguments]
        return subprocess.run(line, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True).stdout
    return b""
