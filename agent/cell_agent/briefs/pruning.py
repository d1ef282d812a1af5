"""Choosing what fits.

Items are kept or dropped in bundles. Most bundles hold one item; a message that calls tools is bundled with all its
results, and the bundle ranks as its best member does. That is the whole reason why calls and results never part.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cell
from cell_agent.briefs.content import Content, Item, Message, Priority, Tool
from cell_agent.briefs.renderers import as_text
from cell_agent.briefs.tokens import TokenBudget

# Tokens for the markers that a provider puts around a message, and around a tool or a call to one.
_MESSAGE_FRAME = 4
_TOOL_FRAME = 12
_IMAGE = 1600  # An image's size is not read. This is about what one of 1.2 megapixels costs.


@dataclass
class Candidate:
    """An item on its way into a brief. `content` and `tokens` follow redaction; `reason` is set once it is dropped."""

    source: str
    item: Item
    content: Content
    tokens: int
    reason: str | None = None


Bundle = list[Candidate]


def cost(content: Content, budget: TokenBudget) -> int:
    tokens = budget.counter(as_text(content))
    if isinstance(content, Message):
        return tokens + _MESSAGE_FRAME + _TOOL_FRAME * len(content.tool_calls) + _IMAGE * len(content.images)
    return tokens + _TOOL_FRAME if isinstance(content, Tool) else tokens


def bundle(candidates: Iterable[Candidate]) -> list[Bundle]:
    """Put each result right after its call, and drop what a provider would refuse."""
    bundles: list[Bundle] = []
    waiting: dict[str | None, Bundle] = {}
    tools: list[tuple[str, Bundle]] = []
    for candidate in candidates:
        content, own = candidate.content, [candidate]
        if isinstance(content, Message) and content.tool_call_id in waiting:
            waiting.pop(content.tool_call_id).append(candidate)
            continue
        bundles.append(own)
        if isinstance(content, Message):
            waiting.update((call.id, own) for call in content.tool_calls)
        elif isinstance(content, Tool):
            tools.append((content.name, own))
    chosen: dict[str, Bundle] = {}
    for name, each in sorted(tools, key=lambda named: _rank(named[1]), reverse=True):
        if chosen.setdefault(name, each) is not each:
            _drop(each, "duplicate")
    for each in bundles:
        _drop_if_unpaired(each)
    return _remaining(bundles)


def prune(bundles: list[Bundle], budget: TokenBudget, framing: int) -> list[Bundle]:
    """Drop the lowest priority, then the lowest importance, then the earliest, until the rest fit."""
    for each in bundles:
        if len(each) == 1 and _blank(each[0].content):
            _drop(each, "empty")
    ranked = sorted(_remaining(bundles), key=_rank)
    optional = [each for each in ranked if not _critical(each)]
    critical = ranked[len(optional) :]
    needed = framing + sum(map(_tokens, critical))
    if needed > budget.available:
        sources = ", ".join(sorted({each[0].source for each in critical})) or "framing only"
        raise cell.Limit(
            f"the critical items ({sources}) need {needed} tokens, but the budget leaves {budget.available}; "
            "shorten them or raise the budget",
            needed=needed,
            available=budget.available,
        )
    room = budget.available - needed
    for each in optional:
        if _tokens(each) > room:  # It could never fit, so nothing else should go for its sake.
            _drop(each, "too-large")
    optional = _remaining(optional)
    excess = sum(map(_tokens, optional)) - room
    for each in optional:
        if excess <= 0:
            break
        excess -= _tokens(each)
        _drop(each, "over-budget")
    return _remaining(bundles)


def _drop_if_unpaired(each: Bundle) -> None:
    first = each[0]
    if not isinstance(turn := first.content, Message):
        return
    if turn.role == "tool" or len(each) != 1 + len(turn.tool_calls):
        if _critical(each):
            raise cell.Invalid(
                f"critical item {first.item.id} of {first.source} is a tool call or result without its other half; "
                "give every call a result"
            )
        _drop(each, "unpaired")


def _blank(content: Content) -> bool:
    if isinstance(content, Message) and content.images:
        return False
    text = content.content if isinstance(content, Message) else content
    return isinstance(text, str) and not text.strip()


def _rank(each: Bundle) -> tuple[Priority, float]:
    return max([(member.item.priority, member.item.importance) for member in each])


def _critical(each: Bundle) -> bool:
    return _rank(each)[0] is Priority.CRITICAL


def _tokens(each: Bundle) -> int:
    return sum([member.tokens for member in each])


def _drop(each: Bundle, reason: str) -> None:
    for member in each:
        member.reason = reason


def _remaining(bundles: list[Bundle]) -> list[Bundle]:
    return [each for each in bundles if each[0].reason is None]
