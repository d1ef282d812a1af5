"""A whole migration, and its report."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cell.legacy.carrying import Carrier
from cell.legacy.graph import Graph
from cell.legacy.redb import Table, read_tables
from cell.legacy.story import Story
from cell.stores.embedded.fresh import fresh_store
from cell_engine import views
from cell_model.errors import Corrupt, Legacy

CONTENT, HEADS, HISTORY = b"application_content", b"application_heads", b"application_history"
RETRY_INDEXES = (b"application_requests", b"application_unique_claims")  # Only their checksums matter.


def migrate(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Make a fresh store from a redb file, and give the report. `progress` hears of commits done, and their total."""
    source, destination = os.fspath(source), os.fspath(destination)
    content, heads, history = _read(source)
    graph, done = Graph(content), 0

    def tell(written: int) -> None:
        if progress:
            progress(done + written, len(history))

    cells = []
    with fresh_store(destination) as holder:
        for id, head in heads.items():
            with _blaming(source, f"cell {id.hex()}: "):
                carrier = Carrier(holder, Story(graph, history, id, head))
                carrier.carry(tell)
            cells.append(_describe(carrier))
            done += cells[-1]["commits"]
        with _blaming(source):
            if done != len(history):
                raise Corrupt("it has commits that belong to no cell's history")
    return {
        "source": source,
        "destination": destination,
        **{total: sum(cell[total] for cell in cells) for total in ("commits", "events", "operations")},
        "cells": cells,
        "stranded": [cell["cell"] for cell in cells if cell["problem"] and cell["lifecycle"] != "retired"],
    }


def _read(source: str) -> tuple[Table, Table, Table]:
    with _blaming(source):
        tables = read_tables(source, (CONTENT, HEADS, HISTORY, *RETRY_INDEXES))
    if tables is None:
        return {}, {}, {}
    if not tables.keys() >= {CONTENT, HEADS, HISTORY}:
        raise Legacy(f"{source} is a redb file, but not a store of the original cell: it lacks its tables")
    return tables[CONTENT], tables[HEADS], tables[HISTORY]


@contextmanager
def _blaming(source: str, place: str = "") -> Iterator[None]:
    """Report any error as damage to the file, since a page with a good checksum can hold records of any shape."""
    try:
        yield
    except (Corrupt, ValueError, LookupError, OverflowError) as error:
        problem = str(error) if isinstance(error, Corrupt) else "its records do not make sense"
        raise Corrupt(f"{source} is damaged: {place}{problem}. Nothing was migrated; try another copy") from error


def _describe(carrier: Carrier) -> dict[str, Any]:
    story, view = carrier.story, views.view(carrier.turn)
    return {
        **{field: view[field] for field in ("cell", "lifecycle", "status", "operation", "attempt")},
        "commits": len(story.entries) + 1,
        "events": len(story.inputs),
        "operations": sum(len(input.effects) for input in story.inputs),
        "code": carrier.cell.code.source.hex(),
        "steps": carrier.steps,
        "reason": carrier.cell.reason,
        "problem": carrier.problem,
    }
