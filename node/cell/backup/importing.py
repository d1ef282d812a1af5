"""Reading a bundle into a store."""

import os
from typing import Any

from msgspec import DecodeError

from cell.backup import access, frames
from cell.backup.staging import StagedImport
from cell_engine import checks, keys
from cell_engine.commands.base import Holder, Progress, Request
from cell_engine.head import NonceUse
from cell_model import Chunks, digest, unpack
from cell_model.errors import Corrupt, Denied, Invalid, Limit


def import_bundle(
    holder: Holder, request: Request, path: str, progress: Progress | None, with_keys: bool
) -> dict[str, Any]:
    """Keys come in only `with_keys`, since a stranger's bundle could otherwise open the store to its author."""
    if with_keys:
        access.require_owner(request)
    frames.check(path)  # This is quick, and finds all accidental damage before the store is touched.
    size, scope = os.path.getsize(path), request.scope
    with StagedImport(holder, request.id, "import", request.confined) as staged:
        staged_access, told = access.StagedAccess(holder.store, staged.final, scope), {}
        for offset, frame in frames.read(path):
            try:
                if frame[0] not in access.FRAMES:
                    _apply(staged, frame, scope)
                else:
                    told = {"access": "restored" if with_keys else "left-out"}
                    if with_keys:
                        staged_access.add(frame)
            except (TypeError, ValueError, DecodeError, Invalid, Limit):
                raise frames.damaged(path, offset, "the frame that ends there is malformed") from None
            except Corrupt as error:
                raise Corrupt(
                    f"the bundle {path} is not sound: {error}. Nothing was imported", **error.details
                ) from None
            if progress:
                progress(offset, size)
        return staged.finish() | told


def _apply(staged: StagedImport, frame: list[Any], scope: bytes) -> None:
    match frame:
        case ["code", bytes(data)]:
            staged.code[digest(data)] = data
        case ["cell", str(tenant), bytes(id), int(index), bytes(commit)] if len(id) == keys.ID_BYTES:
            staged.begin(_within(scope, keys.space(checks.label(tenant, "a tenant")) + id, len(id)), (index, commit))
        case ["program", str(tenant), list(rows)]:
            staged.programs.add(_within(scope, keys.space(checks.label(tenant, "a tenant")), 0), rows)
        case ["chunks", list(chunks)]:
            staged.add_chunks(chunks)
        case ["commits", list(commits)]:
            for data in commits:
                staged.add_commit(data)
        case ["purged", list(addresses)]:
            for address in addresses:
                staged.keep_purged(_within(scope, address, keys.ID_BYTES))
        case ["spent", list(nonces)]:
            for place, row in nonces:
                spent = NonceUse(*unpack(row, Chunks()))
                staged.keep_spent(_within(scope, place, keys.NONCE_DIGEST_BYTES), spent.cell, row)
        case _:
            raise ValueError


def _within(scope: bytes, place: bytes, tail: int) -> bytes:
    """`place` is a tenant's space followed by `tail` bytes."""
    tenant, _, rest = place.partition(b"\0")
    if len(rest) != tail:
        raise ValueError
    if not place.startswith(scope):
        raise Denied(f"the bundle holds cells of the tenant {tenant.decode()!r}; import it as that tenant")
    return place
