"""Writing a bundle, from a snapshot. Everything is checked on the way out, so a backup is never quietly damaged."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from cell.backup import access, frames
from cell.stores.embedded.directory import sync_directory
from cell_engine import keys
from cell_engine.commands.base import Progress, Request
from cell_engine.commands.verifying import chosen_scope
from cell_engine.history.chain import sound_commits
from cell_engine.history.verify_store import cells_in, commit_meter, spent_nonces
from cell_engine.port import Reader, Store, rows
from cell_engine.programs import versions
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import digest
from cell_model.errors import Conflict, Corrupt, Storage


def export(store: Store, request: Request, path: str, progress: Progress | None, with_keys: bool) -> dict[str, Any]:
    if with_keys:
        access.require_owner(request)
    cells = commits = 0
    with replacing(path) as file, store.snapshot() as reader:
        scope = chosen_scope(reader, request)
        bundle, count, written = frames.Writer(file), commit_meter(reader, scope, progress), set[bytes]()
        for space, program in _programs_in(reader, scope, is_one_cell=request.cell is not None):
            _write_program(bundle, reader, space, program, written)
        for cell in cells_in(reader, scope):
            _write_cell(bundle, reader, cell, written, count)
            cells, commits = cells + 1, commits + cell.index + 1
        if request.cell is None:
            for batch in _batches(key[len(keys.PURGED) :] for key, _ in rows(reader, keys.PURGED + scope)):
                bundle.write("purged", batch)
            for batch in _batches((key[len(keys.NONCES) :], row) for key, row in spent_nonces(reader, scope)):
                bundle.write("spent", batch)
        for frame in access.frames_of(reader, scope) if with_keys else ():
            bundle.write(*frame)
        bundle.write("end")
        size = file.tell()
    return {"file": path, "cells": cells, "commits": commits, "bytes": size}


def _programs_in(reader: Reader, scope: bytes, is_one_cell: bool) -> list[tuple[bytes, str]]:
    if is_one_cell:
        return [(cell.space, cell.program) for cell in cells_in(reader, scope) if cell.program]
    return [(space, version.program) for space, version in versions.all_programs(reader, scope)]


def _write_program(bundle: frames.Writer, reader: Reader, space: bytes, program: str, written: set[bytes]) -> None:
    for particle in versions.code_of(reader, space, program):
        if particle not in written:
            written.add(particle)
            if digest(data := reader.get(keys.CODE + space + particle) or b"") != particle:
                raise Corrupt(f"the code {particle.hex()} of the program {program!r} is missing or damaged")
            bundle.write("code", data)
    bundle.write("program", space[:-1].decode(), [row for _, row in rows(reader, keys.versions(space, program))])


def _write_cell(
    bundle: frames.Writer, reader: Reader, cell: Cell, written: set[bytes], count: Callable[[int], None]
) -> None:
    for key, _ in rows(reader, cell.prefix + keys.OWN_CODE):
        if (particle := key[-keys.ID_BYTES :]) not in written:
            written.add(particle)
            bundle.write("code", Turn(cell, reader, 0).code(particle))
    bundle.write("cell", keys.tenant_of(cell.address), cell.id, cell.index, cell.commit)
    particles = (key[-keys.ID_BYTES :] for key, _ in rows(reader, cell.prefix + keys.CHUNKS))
    for batch in _batches(map(cell.chunks.fetch, particles)):
        bundle.write("chunks", batch)
    for batch in _batches(sound_commits(reader, cell)):
        bundle.write("commits", batch)
        count(len(batch))


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += len(item) + 64
        if size >= frames.FRAME_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """The file appears whole or not at all, and only its owner can read it."""
    folder, partial = os.path.dirname(path), None
    try:
        if os.path.lexists(path) and not _is_bundle(path):
            raise Conflict(f"{path} exists and is not a bundle, so it will not be replaced; choose another name")
        fd, partial = tempfile.mkstemp(".partial", f".{os.path.basename(path)}.", folder)
        with open(fd, "wb") as file:
            yield file
            file.flush()
            os.fsync(fd)
        os.replace(partial, path)
        sync_directory(folder)
    except ConnectionError:
        raise
    except OSError as error:
        raise Storage(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            os.unlink(partial or "")


def _is_bundle(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(frames.KIND)) in (frames.KIND, b"")
