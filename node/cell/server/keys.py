"""API keys as their holders see them. The store keeps only a key's id and its hash."""

import os

from cell_model import digest

KEY_PREFIX = "cell_"
ID_DIGITS = 12


def mint() -> str:
    """A key has 256 random bits besides its id, so a fast hash keeps it safe."""
    return f"{KEY_PREFIX}{os.urandom(ID_DIGITS // 2).hex()}_{os.urandom(32).hex()}"


def id_of(key: str) -> str:
    """The id of a whole key. An id is returned as it is."""
    return key.removeprefix(KEY_PREFIX).partition("_")[0][: ID_DIGITS + 1]


def hash_of(key: str) -> bytes:
    return digest(key.encode())
