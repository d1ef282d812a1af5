"""The `cell` logger. `logging` is slow to import, and a short command logs nothing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def log() -> "Logger":
    import logging

    return logging.getLogger("cell")
