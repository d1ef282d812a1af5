"""Secrets are known by name. Their values are read only when asked for, and are struck out of whatever is kept."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

MARK = "[secret]"
SHORTEST = 6  # A shorter value, such as the "none" that local model servers take, would strike out ordinary words.
SHORTEST_PIECE = 16


class Secrets:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)

    def add(self, names: Iterable[str]) -> None:
        self.names |= frozenset(names)

    def get(self, name: str) -> str | None:
        """Return the value from the environment, if `name` is one of these secrets and is set."""
        return (os.environ.get(name) or None) if name in self.names else None

    def scrub(self, value: Any) -> Any:
        """Return a JSON value with each secret and its common encodings replaced in every text and key."""
        pattern = self._pattern()

        def clean(item: Any) -> Any:
            if isinstance(item, str):
                return pattern.sub(MARK, item)
            if isinstance(item, dict):
                return {clean(key): clean(inner) for key, inner in item.items()}
            return [clean(inner) for inner in item] if isinstance(item, list) else item

        return clean(value)

    def clip(self, text: str, head: int, tail: int = 0) -> str:
        """Return a text's start and end, scrubbed. No cut falls inside a secret, as half of one is not recognised."""
        start, end = head, len(text) - tail
        for found in self._pattern().finditer(text):
            if found.start() < start < found.end():
                start = found.end()
            if found.start() < end < found.end():
                end = found.start()
        return str(self.scrub(text if start >= end else f"{text[:start]}\n[cut: too long]\n{text[end:]}"))

    def _pattern(self) -> re.Pattern[str]:
        return _pattern_for(frozenset((self.get(name) or "").strip() for name in self.names))


@lru_cache(maxsize=8)
def _pattern_for(values: frozenset[str]) -> re.Pattern[str]:
    forms = {form for value in values if len(value) >= SHORTEST for form in _forms(value) if len(form) >= SHORTEST}
    return re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)")


def _forms(value: str) -> Iterator[str]:
    data = os.fsencode(value)
    yield from (value, json.dumps(value)[1:-1], repr(value)[1:-1], data.hex(), data.hex().upper())
    yield from (quote(data), quote(data, safe=""), quote_plus(data))
    yield from (line for line in value.splitlines() if len(line) >= SHORTEST_PIECE)
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        # Base64 encodes three bytes at a time. Inside a longer text, the secret may begin at any of the three.
        for shift in range(3):
            inner = data[shift:]
            yield encode(inner[: len(inner) // 3 * 3]).decode()
