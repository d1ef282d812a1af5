"""Opening a file that a user has named."""

import os
from typing import BinaryIO

from cell_model.errors import Invalid, NotFound


def open_input(path: str) -> BinaryIO:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        advice = f"; did you mean {path}.rune?" if os.path.isfile(f"{path}.rune") else ""
        raise NotFound(f"there is no file {path}{advice}") from None
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None


def size_of(file: BinaryIO, most: int) -> str:
    """The size of a file that has more than `most` bytes, in words. That of a pipe is not known."""
    size = os.fstat(file.fileno()).st_size
    return f"{size:,} bytes" if size > most else f"over {most:,} bytes"


def decode(data: bytes, what: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid(f"{what} is not UTF-8 (at byte {error.start:,}); save it as UTF-8") from None
