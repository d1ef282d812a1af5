"""Every refusal that cell makes: a message for a person, and a code for a program."""

from collections.abc import Mapping
from typing import Any, ClassVar


class Error(Exception):
    """A refusal. `details` holds facts that a program may want, such as a line or a cell's id."""

    code: ClassVar[str]
    view: Any = None  # If the command took effect before it was refused, as with a fault, this is the cell's view.

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details

    def to_json(self) -> dict[str, Any]:
        """As the command line prints it, and as it travels."""
        return {"error": str(self), "code": self.code, **self.details}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Error":
        details = dict(data)
        return BY_CODE[details.pop("code")](details.pop("error"), **details)


class Syntax(Error):
    """The source does not compile."""

    code = "syntax"


class Invalid(Error):
    """A value or an argument is malformed."""

    code = "invalid"


class NotFound(Error):
    """There is no such store, cell, operation, attempt or record."""

    code = "not-found"


class Conflict(Error):
    """The request contradicts what is already recorded."""

    code = "conflict"


class Denied(Error):
    """An act lacks its grant or its approval."""

    code = "denied"


class Lifecycle(Error):
    """The cell is paused or retired, or is not retired and needs to be."""

    code = "lifecycle"


class UnknownOutcome(Error):
    """An attempt has no result yet, so its effect may have happened."""

    code = "unknown-outcome"


class Faulted(Error):
    """The invocation ended in a fault, and left the state as it was."""

    code = "faulted"


class Limit(Error):
    """A stated limit was passed."""

    code = "limit"


class Busy(Error):
    """The store did not become free in time."""

    code = "busy"


class Storage(Error):
    """The store could not be read or written."""

    code = "storage"


class Corrupt(Error):
    """Stored bytes are damaged or missing."""

    code = "corrupt"


class Legacy(Error):
    """A store of the original cell needs migrating, or cannot be migrated."""

    code = "legacy"


BY_CODE: dict[str, type[Error]] = {kind.code: kind for kind in Error.__subclasses__()}
