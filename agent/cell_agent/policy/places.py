"""Where a path really leads, and the places that no rule or approval opens."""

import glob
import os
import re
import stat
import sysconfig
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase, translate
from itertools import accumulate, takewhile
from pathlib import Path
from typing import NamedTuple

from cell_agent.own import MANIFEST

DATA_SUFFIXES = ("", ".json", ".toml", ".yaml", ".yml", ".ini", ".txt", ".xml", ".csv", ".db")
SECRET_NAMES = (
    ".env*", "*.env", "*.env.*", ".flaskenv", ".dev.vars", "*.tfvars", "*.tfstate*",
    "*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "*.gpg",
    "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "ssh_host_*_key",
    ".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", "kubeconfig", ".*_history",
    "[._]netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".s3cfg", ".htpasswd", ".vault-token",
    "client_secret*.json", "service[-_]account*.json", "token.json", "auth.json",
    *(stem + suffix for stem in ("*credentials", "secret", "secrets", ".secrets") for suffix in DATA_SUFFIXES),
)  # fmt: skip
SECRET_NAME = re.compile("|".join(map(translate, SECRET_NAMES)), re.IGNORECASE)
BACKUP_SUFFIX = re.compile(r"(~|\.bak|\.old|\.orig)$")
GIT_CONFIG = ".git/config"
SHADOW = "/etc/shadow"
HOME_PLACES = ("*", ".*/*", ".config/*/*")
UNSEARCHED = frozenset({".git", ".venv", "node_modules", "__pycache__"})
SECRET_PLACES = [Path(place).parts for place in ("/proc", "/sys", "/dev", SHADOW)]
OWN_CODE = (sysconfig.get_path("purelib"), sysconfig.get_path("scripts"), Path(__file__).parents[1])


class Place(NamedTuple):
    real: Path  # This is absolute, with every link resolved.
    name: str  # This is relative to the workspace if it is inside, and otherwise absolute.
    inside: bool
    guard: str | None  # This names the guard that closes the place, if one does.
    spelled: Path  # This is absolute, with no link resolved.
    workspace: Path


class Places:
    def __init__(self, workspace: Path, protected: Iterable[Path]) -> None:
        self.workspace = _real(workspace)
        self._own = [*map(_real, protected)]
        self._protected = [*map(_folded, self._own)]
        # If .env is a link, the file that it leads to holds the secrets, whatever its name.
        self._secret = [_folded(_real(path)) for path in self.workspace.glob("*") if _is_secret((path.name,))]
        self._own_code = [_folded(_real(path)) for path in OWN_CODE]

    def find(self, path: str | Path, writing: bool) -> Place:
        given = self.workspace / os.path.expanduser(path)
        real = _real(given)
        name = self._name(real)
        return Place(
            real, name.as_posix(), not name.is_absolute(), self._guard(given, real, writing), given, self.workspace
        )

    def closed(self) -> list[Path]:
        """Return the paths that the guards close, in the workspace and among the user's settings."""
        near = (path for pattern in HOME_PLACES for path in Path.home().glob(pattern))
        found = [Path(SHADOW), *filter(_is_closed, near), *(above / GIT_CONFIG for above in self.workspace.parents)]
        for folder, folders, files in os.walk(self.workspace):
            paths = [Path(folder, name) for name in files if _is_secret((name,))]
            paths += filter(_is_closed, (Path(folder, name) for name in folders))
            found += [*paths, Path(folder, GIT_CONFIG)] if ".git" in folders else paths
            if "pyvenv.cfg" in files:  # Packages come with certificates, which are named like keys.
                folders.clear()
            folders[:] = set(folders) - UNSEARCHED - {path.name for path in paths}
        found = [*self._own, *(path for path in map(_real, found) if not self.workspace.is_relative_to(path))]
        return sorted({path for path in found if os.path.isfile(path) or os.path.isdir(path)}, reverse=True)

    def _name(self, path: Path) -> Path:
        root = self.workspace.parts
        return Path(*path.parts[len(root) :]) if _within(path.parts, [root]) else path

    def _guard(self, given: Path, real: Path, writing: bool) -> str | None:
        parts = _folded(real)
        is_manifest = real.name.casefold() == MANIFEST  # Even one that is not deployed may be deployed next.
        if _within(parts, self._protected) or _in_a_store(real) or (writing and is_manifest):
            return "guard:protected"
        names = [_folded(self._name(path)) for path in (Path(os.path.normpath(given)), real)]
        if any(map(_is_secret, names)) or _within(parts, self._secret):
            return "guard:secret-file"
        if writing and (_within(parts, self._own_code) or ".git" in names[1]):
            return "guard:code"
        if not writing and _has_other_names(real):
            return "guard:hard-link"
        return None


def matches(pattern: str, name: str) -> bool:
    """Return whether a path, or a folder above it, fits the pattern. `*` stays in a folder and `**` does not."""
    parts = Path(name).parts
    reached = {0}  # The pattern so far can stand for the first so many parts of the path.
    for piece in Path(pattern).parts:
        if piece == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], piece)}
    return bool(reached)


def resolved(pattern: str, workspace: Path) -> str:
    """Return the pattern made absolute, with the links before its first wildcard resolved."""
    pieces = Path(pattern).parts
    fixed = [*takewhile(lambda piece: glob.escape(piece) == piece, pieces)]
    return os.path.join(glob.escape(str(_real(workspace.joinpath(*fixed)))), *pieces[len(fixed) :])


def _real(path: str | Path) -> Path:
    # Twice, since at a loop of links realpath stops resolving, and gives `link` for `loop/../link`.
    return Path(os.path.realpath(os.path.realpath(path)))


def _folded(path: Path) -> tuple[str, ...]:
    """Some file systems ignore case, so the guards do too."""
    return tuple(part.casefold() for part in path.parts)


def _within(parts: tuple[str, ...], roots: Sequence[tuple[str, ...]]) -> bool:
    return any(parts[: len(root)] == root for root in roots)


def _in_a_store(path: Path) -> bool:
    """Every store is closed, and not only the agent's own, since another may be a copy of it."""
    return any(map(_is_store, accumulate(path.parts, os.path.join)))


def _is_store(folder: str | Path) -> bool:
    with suppress(OSError):
        if os.path.isfile(mark := f"{folder}/FORMAT"):
            with open(mark, "rb") as file:
                return file.read(10) == b"cell store"
    return False


def _is_closed(path: Path) -> bool:
    return _is_secret((path.name,)) or _is_store(path)


def _is_secret(parts: tuple[str, ...]) -> bool:
    return (
        any(SECRET_NAME.match(BACKUP_SUFFIX.sub("", part)) for part in parts)
        or parts[-2:] == (".git", "config")  # A remote's address may hold a token.
        or _within(parts, SECRET_PLACES)
    )


def _has_other_names(path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1
