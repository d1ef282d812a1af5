"""A store's directory: telling one from anything else, making one, and the lock that one process holds on it."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from cell_model.errors import Busy, Corrupt, Invalid, Legacy, NotFound, Storage

FORMAT_FILE, LOCK_FILE, SOCKET_FILE = "FORMAT", "lock", "holder.sock"
FORMAT = b"cell store, format 1\n"
DEFAULT, LEGACY_FILE = "bbg", "cell.redb"
# `MAKING` is written first and renamed to `FORMAT_FILE` last, so a half-made store is never taken for a damaged one.
MAKING = "FORMAT.new"
WAY_OUT = "`cell repair DESTINATION` salvages it"


def choose(store: str | os.PathLike[str] | None) -> str:
    if store is not None:
        if not os.fspath(store):
            raise Invalid("the store's path is empty; give a directory")
        return os.fspath(store)
    if chosen := os.environ.get("CELL_STORE"):
        return chosen
    if os.path.lexists(LEGACY_FILE):
        raise Legacy(
            f"{LEGACY_FILE} is a store of the original cell. Bring it over with `cell migrate-redb {LEGACY_FILE} "
            f"{DEFAULT}`, then give `--store {DEFAULT}` or move the old file away"
        )
    return DEFAULT


def is_server(place: str) -> bool:
    return place.startswith(("https://", "http://"))


def is_made(path: str, may_create: bool) -> bool:
    """Whether `path` is a store. False means that one may be made there; anything else is refused, untouched."""
    try:
        names = set(os.listdir(path)) - {"lost+found"}
        if FORMAT_FILE in names:
            with open(os.path.join(path, FORMAT_FILE), "rb") as file:
                found = file.read(100)
            if not re.match(rb"cell store, format \d+\n", found):
                raise Corrupt(f"the store {path} has a damaged {FORMAT_FILE} file. {WAY_OUT}")
            if found != FORMAT:
                raise Storage(
                    f"the store {path} has a format that this version does not know ({found!r}); upgrade cell"
                )
            return True
    except FileNotFoundError:
        names = set()
    except NotADirectoryError:
        raise Invalid(
            f"{path} is a file, and a store is a directory. If the original cell wrote it, "
            f"`cell migrate-redb {path} {DEFAULT}` brings it over"
        ) from None
    except OSError as error:
        raise Storage(f"cannot read the store {path}: {error.strerror}") from None
    if MAKING not in names and len(names & {"journal.log", "mark", "tables"}) > 1:
        if os.path.exists(os.path.join(path, FORMAT_FILE)):  # another process finished it while we listed
            return is_made(path, may_create)
        raise Corrupt(f"the store {path} has lost its {FORMAT_FILE} file. {WAY_OUT}")
    if not may_create:
        raise NotFound(f"there is no store at {path}. Check `--store` or $CELL_STORE; `cell create` makes a new one")
    if MAKING not in names and names - {LOCK_FILE}:
        raise Invalid(f"{path} holds other files, so it will not be made a store; choose a new or empty directory")
    return False


def try_lock(path: str, may_create: bool) -> int | None:
    """A descriptor that holds the store until it is closed, or None if another process has it."""
    try:
        if not is_made(path, may_create):
            os.makedirs(path, 0o700, exist_ok=True)
        fd = os.open(os.path.join(path, LOCK_FILE), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise Storage(f"cannot open the store {path}: {error.strerror}") from None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


@contextmanager
def held_still(path: str) -> Iterator[None]:
    """Keep other processes out of a store, which may be damaged or read-only, without changing it."""
    with suppress(Corrupt):
        is_made(path, may_create=False)
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(open(os.path.join(path, LOCK_FILE), "rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileNotFoundError:
            pass  # whoever held it would have made the file
        except BlockingIOError:
            raise Busy(f"another process holds the store {path}. Stop it, then try again") from None
        except OSError as error:
            raise Storage(f"cannot read the store {path}: {error.strerror}") from None
        yield


def begin_making(path: str) -> None:
    os.chmod(path, 0o700)
    with open(os.path.join(path, MAKING), "wb") as file:
        file.write(FORMAT)
        file.flush()
        os.fsync(file.fileno())
    sync_directory(path)
    if os.path.exists(tables := os.path.join(path, "tables")):
        import shutil

        shutil.rmtree(tables)


def finish_making(path: str) -> None:
    sync_directory(path)
    os.rename(os.path.join(path, MAKING), os.path.join(path, FORMAT_FILE))
    sync_directory(path)
    sync_directory(os.path.dirname(os.path.abspath(path)))


def sync_directory(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
