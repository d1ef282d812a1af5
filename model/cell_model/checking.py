"""Prove that untrusted bytes hold what `freeze` would have made.

Each chunk is checked alone against what its parent claims of it, by sealing its entries again. Its own
claims about its children are checked in their turn, so the walk needs no recursion and holds one path.
"""

from itertools import pairwise
from typing import Any

from cell_model import limits
from cell_model.chunks import Chunks, damaged, keys_of, roots_in
from cell_model.errors import Corrupt, Invalid, Limit
from cell_model.freezing import Survey
from cell_model.nodes import Node
from cell_model.packing import INLINE_BYTES, TEXT, Noun, digest, pack
from cell_model.sealing import cut
from cell_model.trees import TREES

# A node is the whole tree, or the last on its level, or else must end at a boundary.
_ROOT, _LAST, _INNER = range(3)


def check_frozen(
    value: Noun, proven: set[bytes] | None = None, limit: int = limits.STATE_BYTES, depth: int = limits.NESTING
) -> list[bytes]:
    """Raise Corrupt unless an unpacked noun and every chunk below it are valid and canonical.

    Gives the particles of the chunks that it read. Calls on one chunk space can share `proven`, an opaque
    set, so that a history of states costs only what changed between them.
    """
    proven = set() if proven is None else proven
    if problem := _why_not_frozen([value], limit, depth):
        raise Corrupt(f"a stored noun is damaged: {problem}")
    read: dict[bytes, bytes] = {}
    stack = _as_roots(value)
    while stack:
        node, role, bound = stack.pop()
        claim = digest(pack((node.kind, node.level, node.stub, role, bound)))
        if claim in proven or claim in read:
            continue
        entries = node.chunks.decode(node, node.chunks.fetch(node.particle))
        if problem := _why_not_as_claimed(node, entries, role, bound, depth):
            raise damaged(node.particle, problem)
        read[claim] = node.particle
        if node.level:
            stack += [(child, _INNER, following.key) for child, following in pairwise(entries)]
            stack.append((entries[-1], _INNER if role == _INNER else _LAST, bound))
        else:
            stack += _as_roots(entries)
    proven.update(read)
    return list(dict.fromkeys(read.values()))


def _as_roots(data: Any) -> list[tuple[Node, int, Any]]:
    return [(root, _ROOT, None) for root in roots_in(data)]


def _why_not_frozen(values: list[Noun], limit: int, depth: int) -> str | None:
    """Why some values are not in frozen form, taking their references on trust."""
    if any(TREES[root.kind](root).extent()[0] <= INLINE_BYTES for root in roots_in(values)):
        return "a small value is not inline"
    survey = Survey()
    try:
        frozen = survey.run(values, limit, depth, "a value")[0]
    except (Invalid, Limit) as error:
        return str(error)
    if survey.unsealed or pack(frozen) != pack(values):
        return "it is not in canonical form"
    return None


def _why_not_as_claimed(node: Node, entries: Any, role: int, bound: Any, depth: int) -> str | None:
    """Why a chunk is not what its parent claims. A map's keys must stay below `bound`."""
    keys = keys_of(node, entries)
    values = [] if node.level or node.kind == TEXT else [value for _, value in entries] if keys else entries
    if problem := _why_not_frozen(keys + values, node.size, depth):
        return problem
    if not all(low < high for low, high in pairwise(keys if bound is None else [*keys, bound])):
        return "its keys are out of order"
    sealed, rest = cut(Chunks(), node.kind, node.level, entries, final=role != _INNER)
    if len(sealed) != 1 or rest or (role == _ROOT and node.level and len(entries) == 1):
        return "it does not end where its content says"
    (again,) = sealed
    if again.particle != node.particle:
        return "it is not in canonical form"
    if (again.size, again.depth) != (node.size, node.depth) or (role != _ROOT and again.stub != node.stub):
        return "it is not what its reference says"
    return None
