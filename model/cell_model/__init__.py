"""Nouns, their canonical bytes and their particles. specs/nouns.md defines them."""

from cell_model.checking import check_frozen
from cell_model.chunks import Chunks, reachable, unpack
from cell_model.differences import Difference, diff
from cell_model.freezing import freeze, measure, particle, show_path
from cell_model.packing import INLINE_BYTES, Noun, digest, pack
from cell_model.trees import Tree, TreeList, TreeMap, TreeText, plain

__all__ = [
    "INLINE_BYTES",
    "Chunks",
    "Difference",
    "Noun",
    "Tree",
    "TreeList",
    "TreeMap",
    "TreeText",
    "check_frozen",
    "diff",
    "digest",
    "freeze",
    "measure",
    "pack",
    "particle",
    "plain",
    "reachable",
    "show_path",
    "unpack",
]
