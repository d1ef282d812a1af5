"""A store's directory: telling one from anything else, making one, and the lock that one process holds on it."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from cell.stores.embedded.journal import JOURNAL, MARK
from cell.stores.embedded.journal import sync_directory as sync_directory
from cell.stores.embedded.pinning import Pin, still_names
from cell_model import records
from cell_model.errors import Busy, Corrupt, Invalid, Legacy, NotFound, Storage

FORMAT_FILE, LOCK_FILE, SOCKET_FILE = "FORMAT", "lock", "holder.sock"
TABLES, CACHE, IGNORE_FILE, NOTES_FILE = "tables", "cache", ".gitignore", "outcomes"
FORMAT, FORMAT_1 = b"cell store, format 2\n", b"cell store, format 1\n"
UPGRADING = FORMAT + b"upgrading\n"
KNOWN_FORMATS = (FORMAT, FORMAT_1, UPGRADING)
OLDER_HOLDER_SECONDS = 2.0  # A short command of the older version is waited for, and one that stays is not.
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


def read_format(path: str) -> bytes:
    """The text of a store's format file, which is empty while the store is being made."""
    try:
        with open(os.path.join(path, FORMAT_FILE), "rb") as file:
            return file.read(100)
    except FileNotFoundError:
        return b""


def is_made(path: str, may_create: bool) -> bool:
    """Whether `path` is a store. False means that one may be made there; anything else is refused, untouched."""
    try:
        names = set(os.listdir(path)) - {"lost+found"}
        if FORMAT_FILE in names:
            found = read_format(path)
            if found not in KNOWN_FORMATS:
                number = re.match(rb"cell store, format (\d{1,9})\n", found)
                if number and int(number[1]) > records.FORMAT:
                    raise records.written_by_newer_version(f"the store {path}, of format {int(number[1])},")
                raise Corrupt(f"the store {path} has a damaged {FORMAT_FILE} file. {WAY_OUT}")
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
    if MAKING not in names and len(names & {JOURNAL, MARK, TABLES}) > 1:
        if os.path.exists(os.path.join(path, FORMAT_FILE)):  # Another process has just finished making it.
            return is_made(path, may_create)
        raise Corrupt(f"the store {path} has lost its {FORMAT_FILE} file. {WAY_OUT}")
    if not may_create:
        raise NotFound(
            f"there is no store at {path}. Check `--store` or $CELL_STORE; `cell create` or `cell deploy` makes one"
        )
    if MAKING not in names and names - {LOCK_FILE}:
        raise Invalid(f"{path} holds other files, so it will not be made a store; choose a new or empty directory")
    return False


class Directory:
    """The directory that `path` named when this was made, whatever the path names later."""

    def __init__(self, path: str, may_create: bool) -> None:
        self.path, self._absolute_path = path, os.path.abspath(path)
        self._lock_file: int | None = None
        try:
            if not is_made(path, may_create):
                os.makedirs(path, 0o700, exist_ok=True)
            self._pin = Pin(path)
        except OSError as error:
            raise Storage(f"cannot open the store {path}: {error.strerror}") from None
        self.pinned_path = self._pin.path  # Files in the directory are reached by this path, until `close`.

    def check_in_place(self) -> None:
        if not still_names(self._absolute_path, self._pin.identity):
            raise gone(self.path)

    def is_made(self, may_create: bool) -> bool:
        """Whether the directory is a store. Only under the lock does the answer stay true."""
        try:
            return is_made(self._absolute_path, may_create)
        finally:
            self.check_in_place()

    def try_lock(self) -> bool:
        """Hold the store until `unlock` or `close`, unless another process does.

        A holder of this version upgrades a store of format 1 at once. So one that leaves it as it is must be older,
        and cannot be asked anything: this then raises `Busy`.
        """
        deadline = time.monotonic() + OLDER_HOLDER_SECONDS
        while not self._try_both_locks():
            if read_format(self.pinned_path) != FORMAT_1:
                return False
            if time.monotonic() > deadline:
                raise Busy(
                    f"a process of an older version of cell has the store {self.path}, so it cannot be upgraded to "
                    f"format {records.FORMAT}. Stop every such process, then try again"
                )
            time.sleep(0.01)
        return True

    def _try_both_locks(self) -> bool:
        """Take the directory's lock and the lock file's, or neither.

        The lock that counts is on the directory itself, which cannot be deleted from under its holder as a file
        can. The file is locked too, because that is the only lock that the first release looks for.
        """
        try:
            self.check_in_place()
            fcntl.flock(self._pin.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._lock_file = os.open(LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600, dir_fd=self._pin.descriptor)
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.unlock()
            if isinstance(error, BlockingIOError):
                return False
            raise Storage(f"cannot open the store {self.path}: {error.strerror}") from None
        return True

    def unlock(self) -> None:
        self._close_lock_file()
        fcntl.flock(self._pin.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        """In a forked child this leaves the parent its lock, which `unlock` would not."""
        self._close_lock_file()
        self._pin.close()

    def _close_lock_file(self) -> None:
        lock_file, self._lock_file = self._lock_file, None
        if lock_file is not None:
            os.close(lock_file)

    def begin_making(self) -> None:
        # A volume that another user owns keeps its mode. The files that hold data are private in themselves.
        with suppress(PermissionError):
            os.chmod(self._pin.descriptor, 0o700)
        with open(os.path.join(self.pinned_path, MAKING), "wb") as file:
            file.write(FORMAT)
            file.flush()
            os.fsync(file.fileno())
        prepare_for_writing(self._pin)
        _sync_parents(self.pinned_path)
        if os.path.exists(tables := os.path.join(self.pinned_path, TABLES)):
            import shutil

            shutil.rmtree(tables)

    def finish_making(self) -> None:
        self.check_in_place()
        os.fsync(self._pin.descriptor)
        os.rename(MAKING, FORMAT_FILE, src_dir_fd=self._pin.descriptor, dst_dir_fd=self._pin.descriptor)
        os.fsync(self._pin.descriptor)


def gone(path: str) -> Storage:
    return Storage(
        f"the store {path} was moved, replaced or deleted, wholly or in part, while it was open, so nothing more is "
        "acknowledged. Close this node or stop this process, and open the store where it is now",
        store=path,
    )


def prepare_for_writing(store: Pin) -> None:
    """Call this before a holder's first write, since an earlier one may have been killed before it got this far."""
    ignore_file = os.path.join(store.path, IGNORE_FILE)
    if not (os.path.exists(ignore_file) and os.path.getsize(ignore_file)):
        with suppress(OSError), open(ignore_file, "w") as file:  # The next holder tries again.
            file.write("*\n")  # A store is private, so git is told to leave all of it alone.
    os.fsync(store.descriptor)  # If a power cut undid the renaming of `MAKING`, the store would be made afresh.


def _sync_parents(path: str) -> None:
    """Make every directory above the store durable, since any of them may be as new as the store."""
    path = os.path.realpath(path)
    while not os.path.ismount(path):
        path = os.path.dirname(path)
        with suppress(PermissionError):  # One that cannot be read was not made by this user just now.
            sync_directory(path)


@contextmanager
def held_still(path: str) -> Iterator[None]:
    """Keep other processes out of a store, which may be damaged or read-only, without changing it."""
    with suppress(Corrupt):
        is_made(path, may_create=False)
    with ExitStack() as stack:
        try:
            for name in (os.curdir, LOCK_FILE):
                descriptor = os.open(os.path.join(path, name), os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileNotFoundError:
            pass  # The file may have been deleted, and the directory's lock is enough.
        except BlockingIOError:
            raise Busy(f"another process holds the store {path}. Stop it, then try again") from None
        except OSError as error:
            raise Storage(f"cannot read the store {path}: {error.strerror}") from None
        identity = os.stat(path)
        yield
        if not still_names(path, identity):
            raise Storage(f"the store {path} was moved while it was being read. Start again from where it is now")
