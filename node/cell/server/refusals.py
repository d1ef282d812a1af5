"""Errors as HTTP shows them."""

from typing import Any

from cell.log import log
from cell_model.errors import Denied, Error, Limit, Storage

STATUSES = {
    "syntax": 400, "invalid": 400, "denied": 403, "not-found": 404, "conflict": 409, "lifecycle": 409,
    "unknown-outcome": 409, "faulted": 422, "limit": 422, "corrupt": 422, "legacy": 422, "busy": 503, "storage": 500,
}  # fmt: skip
# A recorded fault has this status whatever its code, since the request was allowed and took effect.
RECORDED_FAULT = 422


class Unauthenticated(Denied):
    status = 401


class TooLarge(Limit):
    status = 413


class TooOften(Limit):
    status = 429


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    """A status, and the command line's JSON. What went wrong inside the server is only for its log."""
    if not isinstance(error, Error) or isinstance(error, Storage):
        log().error("a request failed: %s", error if isinstance(error, Storage) else "a defect", exc_info=error)
        return 500, {"error": "the server could not do that; its log says why", "code": Storage.code}
    status = RECORDED_FAULT if error.view is not None else getattr(error, "status", STATUSES[error.code])
    return status, error.to_json()
