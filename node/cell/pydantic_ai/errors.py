"""Carrying Pydantic AI's errors from a step to its workflow, where `except` and fallbacks look at their classes."""

import json
from functools import cache
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.capabilities import TRANSIENT_MODEL_ERRORS
from pydantic_ai.durable_exec import model_error_retry_after
from pydantic_core import to_jsonable_python

from cell.log import log
from cell.python.functions import ActFailed
from cell.worker.adapters import Failed, Retry
from cell.worker.performer import REASON_LENGTH

PREFIX = "pydantic_ai: "
LONGEST_WAIT_SECONDS = 3600
MESSAGE_LENGTH = 500  # Even if each character is escaped, the reason is not cut short.
# A response's headers may hold a cookie, and history is for good.
KEPT_FIELDS = (
    "model_name", "status_code", "provider_error_code", "provider_error_type", "retry_after", "in_stream", "phase",
)  # fmt: skip
ABSENT_FIELDS = ("body", "headers", "suggested_model_id", "hint")


def as_retry(error: Exception) -> Retry | None:
    """A wait, if the model's error is one that passes. A `FallbackModel` raises those of all its models in a group."""
    members = error.exceptions if isinstance(error, ExceptionGroup) else [error]
    for member in members:
        if _passes(member):
            after = model_error_retry_after(member, maximum=LONGEST_WAIT_SECONDS)
            return Retry(f"the model raised {type(member).__name__}", after)
    return None


def _passes(error: BaseException) -> bool:
    if type(error) is exceptions.ModelHTTPError:  # The provider gave it no category.
        return error.status_code == 429 or error.status_code >= 500
    # An empty response has been paid for, and the next may be empty too.
    return isinstance(error, TRANSIENT_MODEL_ERRORS) and not isinstance(error, exceptions.ModelEmptyResponseError)


def as_failure(error: Exception) -> Failed:
    names = [kind.__name__ for kind in type(error).__mro__ if _public_class(kind.__name__) is kind]
    if not names or isinstance(error, ExceptionGroup):  # Its text may quote a secret, so only the log gets that.
        log().error("a step of an agent failed", exc_info=error)
        return Failed(f"error: the step raised {type(error).__name__}, which the worker's log shows")
    fields = {name: value for name, value in vars(error).items() if name in KEPT_FIELDS}
    fields["message"] = str(error)[:MESSAGE_LENGTH]
    with_body = _reason(names, fields | {"body": getattr(error, "body", None)})
    return Failed(with_body if len(with_body) <= REASON_LENGTH else _reason(names, fields))


def _reason(names: list[str], fields: dict[str, Any]) -> str:
    return PREFIX + json.dumps({"classes": names, "fields": to_jsonable_python(fields, fallback=str)})


def rebuilt(failure: Failed) -> Exception:
    """The recorded error. It is a `cell.Failed` as well, so a workflow that does not catch it ends as failed."""
    if not str(failure).startswith(PREFIX):
        return failure
    recorded = json.loads(str(failure).removeprefix(PREFIX))
    kind = _class_of(tuple(recorded["classes"]))
    error = kind.__new__(kind)  # Each class has a constructor of its own, and all that they do is set these fields.
    error.args = (recorded["fields"]["message"],)
    vars(error).update(dict.fromkeys(ABSENT_FIELDS) | recorded["fields"])
    return error


@cache
def _class_of(names: tuple[str, ...]) -> type[Exception]:
    bases = [kind for name in names if (kind := _public_class(name))]
    return type(names[0], (*bases, ActFailed), {})


def _public_class(name: str) -> type[Exception] | None:
    """Only these classes are ever looked up, whatever a record names."""
    found = getattr(exceptions, name, None) if name in exceptions.__all__ else None
    return found if isinstance(found, type) and issubclass(found, Exception) else None
