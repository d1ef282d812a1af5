"""Opening a file that a user has named."""

from typing import BinaryIO

from cell_model.errors import Invalid, NotFound


def open_input(path: str) -> BinaryIO:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        raise NotFound(f"there is no file {path}") from None
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
