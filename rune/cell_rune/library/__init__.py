"""Every operation on values: operators, built-ins and acts. Importing a module here registers its operations."""

from cell_rune.library import (
    acts,
    calendar,
    chance,
    children,
    containers,
    control,
    conversions,
    numbers,
    ordering,
    texts,
    waits,
)
from cell_rune.library.registry import OPERATIONS, Operation

__all__ = [
    "OPERATIONS",
    "Operation",
    "acts",
    "calendar",
    "chance",
    "children",
    "containers",
    "control",
    "conversions",
    "numbers",
    "ordering",
    "texts",
    "waits",
]
