"""Counting tokens without a tokenizer.

Byte-pair tokenizers never spend more than a token on a byte, and reliably spend less only on lower-case words. So
the estimate charges every byte in full, except for runs of a to z and the space before a word. A flat share of the
characters would undercount JSON, digits and Chinese, which is the direction that gets a request refused.
"""

from collections.abc import Callable
from dataclasses import dataclass

from cell_agent.briefs.content import require

# Each byte's class: a lower-case letter, a capital, a space, or anything else.
_CLASSES = b"".join(
    b"a" if byte.islower() else b"A" if byte.isupper() else b" " if byte == b" " else b"."
    for byte in (bytes([value]) for value in range(256))
)


def estimate_tokens(text: str) -> int:
    """A run of lower-case letters costs one token and more with its length; any other byte costs one."""
    shape = b"." + text.encode(errors="surrogatepass").translate(_CLASSES)
    others = len(shape.translate(None, b"a")) - 1
    runs = shape.count(b".a") + shape.count(b"Aa")  # one that follows a space is paid for by that space
    length = shape.count(b"a" * 4) + shape.count(b"a" * 9) * 2  # long words are rare ones, which split finely
    return others - shape.count(b" A") + runs + length


@dataclass(frozen=True)
class TokenBudget:
    """A model's window, the part held back for its answer, and how to count."""

    total: int
    reserved: int = 0
    counter: Callable[[str], int] = estimate_tokens

    def __post_init__(self) -> None:
        require(
            isinstance(self.total, int) and isinstance(self.reserved, int) and 0 <= self.reserved < self.total,
            f"a budget needs whole numbers with 0 <= reserved < total, not {self.total!r} and {self.reserved!r}",
        )

    @property
    def available(self) -> int:
        return self.total - self.reserved
