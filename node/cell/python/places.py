"""Finding the line of a user's code at which a workflow waits, asked for something, or failed."""

import asyncio
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import FrameType, ModuleType
from typing import Any

from cell_engine.rounds.protocol import Where

_OWN = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(asyncio.__file__) + os.sep, "<frozen")
_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep,)


_passed_over: set[str] = set()


def pass_over(*packages: ModuleType) -> None:
    """Name libraries that run within a workflow, and whose lines would tell the user nothing."""
    _passed_over.update(folder + os.sep for package in packages for folder in package.__path__)
    _is_users.cache_clear()


def of_caller() -> Where | None:
    """The innermost line of the user's that led here, within the task that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not _HANDLE_RUN:
        if _is_users(frame.f_code.co_filename):
            return _where(frame, frame.f_lineno)
        frame = frame.f_back
    return None


def of_coroutine(coroutine: Any) -> Where | None:
    """The innermost line of the user's at which a coroutine is suspended."""
    found = None
    while frame := getattr(coroutine, "cr_frame", None):
        if _is_users(frame.f_code.co_filename):
            found = frame
        coroutine = coroutine.cr_await
    return found and _where(found, found.f_lineno)


def of_error(error: BaseException) -> Where | None:
    frames = [(frame, line) for frame, line in _traceback(error) if _is_users(frame.f_code.co_filename)]
    return _where(*frames[-1]) if frames else None


def _traceback(error: BaseException) -> Iterator[tuple[FrameType, int]]:
    trace = error.__traceback__
    while trace:
        yield trace.tb_frame, trace.tb_lineno
        trace = trace.tb_next


_HANDLE_RUN = asyncio.Handle._run.__code__


@cache
def _is_users(file: str) -> bool:
    """A user's code may itself be installed as a package, so only code that is known not to be is passed over."""
    return not file.startswith((*_OWN, *_passed_over)) and (not file.startswith(_LIBRARIES) or "site-packages" in file)


def _where(frame: FrameType, line: int) -> Where:
    """The file is named as it is imported, such as shop/app.py, so that history holds no path of one machine."""
    name, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
    depth = name.count(".") + 1 + file.endswith("__init__.py")
    return Where("/".join(file.split(os.sep)[-depth:]), line)
