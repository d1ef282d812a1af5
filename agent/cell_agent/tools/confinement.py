"""A shell line that cannot see the store, the pack or secret files.

It runs in Linux namespaces of its own, in which each of those is covered by an empty, read-only one, and other
processes, with their environments, are out of sight. The line itself gets a further user namespace, from which the
covers cannot be lifted. Landlock will not do: it cannot close one file in a folder where new ones may be made.
"""

import os
from collections.abc import Iterable
from pathlib import Path

STARTED = "confined\n"  # printed first, once all is in place
NAMESPACES = ("unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
SCRIPT = """
set -e
covers=$1 user=$2 group=$3 line=$4
shift 4
mount -t tmpfs covers "$covers"
mkdir "$covers/folder"
: > "$covers/file"
mount -o remount,ro -t tmpfs covers "$covers"
for path; do
    if [ -d "$path" ]; then mount --bind "$covers/folder" "$path"
    elif [ -e "$path" ]; then mount --bind "$covers/file" "$path"
    fi
done
cd "$PWD"
unshare --map-user="$user" --map-group="$group" sh -c 'echo confined; exec sh -c "$0"' "$line"
"""
WAY_OUT = (
    "It takes Linux, with util-linux and user namespaces. To run commands without that, with all your rights, "
    "set `confine = false` in the pack's [tools]"
)


def confined(line: str, hidden: Iterable[Path], scratch: str) -> list[str]:
    """The program to run in place of the shell. `scratch` is an empty folder."""
    return [*NAMESPACES, "sh", "-c", SCRIPT, "sh", scratch, str(os.getuid()), str(os.getgid()), line, *map(str, hidden)]
