"""`search`: the words that a person types to find a row in a list."""

import json
import re
import unicodedata

from cell_engine import checks
from cell_engine.checks import SHORTEST_PREFIX
from cell_model import Noun, measure, plain

ACCENTS = re.compile("[\u0300-\u036f]")
SEARCHED_BYTES = 64 * 1024  # A larger value is not searched, so that a page takes a bounded time.


def folded(text: str) -> str:
    """Text without case or accents, however it was composed. Upper case makes a dotless i an ordinary one."""
    return text.lower() if text.isascii() else ACCENTS.sub("", unicodedata.normalize("NFKD", text)).upper().casefold()


def as_text(value: Noun) -> str:
    return json.dumps(plain(value), ensure_ascii=False) if measure(value)[0] <= SEARCHED_BYTES else ""


class Search:
    """It is false if it has no words."""

    def __init__(self, typed: str | None) -> None:
        self._words = folded(checks.text(typed, "`search`", 4 * checks.LABEL_BYTES)).split() if typed else []

    def __bool__(self) -> bool:
        return bool(self._words)

    def finds(self, ids: list[bytes], *texts: str | None) -> bool:
        """Whether each word is in one of the texts, or begins one of the ids."""
        searched = folded("\n".join(filter(None, texts)))
        return all(word in searched or _begins_one_of(ids, word) for word in self._words)


def _begins_one_of(ids: list[bytes], word: str) -> bool:
    """A shorter word, such as an order's number, would begin some ids by chance."""
    return len(word) >= SHORTEST_PREFIX and any(id.hex().startswith(word) for id in ids)
