"""Gather, prune, govern, and prune again, since a redaction can be longer than what it hides."""

import asyncio
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from cell_agent.briefs.brief import Brief, Entry, Receipt, Redaction
from cell_agent.briefs.content import Context, Message, Tool, require
from cell_agent.briefs.gathering import Registered, Source, gather, in_background
from cell_agent.briefs.governance import Review, Rule, govern_failure
from cell_agent.briefs.pruning import Bundle, Candidate, bundle, cost, prune
from cell_agent.briefs.renderers import OPENING
from cell_agent.briefs.tokens import TokenBudget

_REQUEST_FRAME = 8  # So many tokens go to the markers around the system prompt and before the answer.
_DEFAULT_BUDGET = TokenBudget(8000, 1024)
_LONGEST_TIMEOUT = 86_400


class BriefBuilder:
    """Set up once, then build any number of briefs, from any thread."""

    def __init__(self) -> None:
        self._plan = _Plan()

    def source(self, source: Source, *, timeout: float = 5.0) -> Self:
        """Add a source, which has `timeout` seconds to answer. A name that is taken gets a number."""
        require(_implements(source, "fetch"), "a source needs a name and a method fetch(context)")
        require(0 < timeout <= _LONGEST_TIMEOUT, f"a source's timeout is over 0 and at most {_LONGEST_TIMEOUT} seconds")
        sources, name, number = self._plan.sources, source.name, 1
        while any(each.name == name for each in sources):
            number += 1
            name = f"{source.name}#{number}"
        self._plan = replace(self._plan, sources=(*sources, Registered(name, source, timeout)))
        return self

    def governance(self, *rules: Rule) -> Self:
        """Add rules. Each sees the text as the one before left it."""
        require(all(_implements(rule, "review") for rule in rules), "a rule needs a name and review(text, source)")
        self._plan = replace(self._plan, rules=self._plan.rules + rules)
        return self

    def budget(self, budget: TokenBudget) -> Self:
        require(isinstance(budget, TokenBudget), "a budget is given as TokenBudget(total, reserved)")
        self._plan = replace(self._plan, budget=budget)
        return self

    def build(self, context: Context | Mapping[str, Any] | str = "") -> Brief:
        """Call it or await it. Text alone is the user's message."""
        context = Context(context) if isinstance(context, str) else Context.from_json(context)
        build = partial(self._plan.build, context)
        return _Deferred(build) if asyncio._get_running_loop() else build(None)


def _implements(thing: object, method: str) -> bool:
    return isinstance(getattr(thing, "name", None), str) and callable(getattr(thing, method, None))


class _Deferred(Brief):
    """Inside a running loop, `build` cannot know whether it will be awaited, and must not block if it is.

    So the work waits for the first use: `await` does it beside the loop, and reading a field does it on the spot.
    """

    def __init__(self, build: Callable[[asyncio.AbstractEventLoop | None], Brief]) -> None:
        self._build = build
        self._awaiting = self.__await__()

    def _steps(self) -> Generator[Any, None, Brief]:
        return self._awaiting

    @cached_property
    def _built(self) -> Brief:
        return self._build(None)

    def __await__(self) -> Generator[Any, None, Brief]:
        if "_built" not in vars(self):
            work = in_background(partial(self._build, asyncio.get_running_loop()))
            self._built = yield from asyncio.wrap_future(work).__await__()
        return self._built

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built, name) if name in Brief.__dataclass_fields__ else super().__getattribute__(name)

    def __eq__(self, other: object) -> bool:
        return self._built == other

    __hash__ = object.__hash__  # `asyncio.gather` hashes it, and that must not start the work.

    def to_json(self) -> dict[str, Any]:
        return self._built.to_json()


@dataclass(frozen=True)
class _Plan:
    sources: tuple[Registered, ...] = ()
    rules: tuple[Rule, ...] = ()
    budget: TokenBudget = _DEFAULT_BUDGET

    def build(self, context: Context, loop: asyncio.AbstractEventLoop | None) -> Brief:
        offered, failures = gather(self.sources, context, loop)
        candidates = [
            Candidate(source, item, item.content, cost(item.content, self.budget))
            for source, items in offered.items()
            for item in items
        ]
        candidates.sort(key=lambda candidate: candidate.item.last)
        framing = _REQUEST_FRAME + cost(OPENING, self.budget)
        bundles = prune(bundle(candidates), self.budget, framing)
        redactions = self._govern(bundles) if self.rules else []
        if redactions:
            bundles = prune(bundles, self.budget, framing)
        kept = [candidate for each in bundles for candidate in each]

        tokens = {each.name: 0 for each in self.sources}
        for candidate in kept:
            tokens[candidate.source] += candidate.tokens
        receipt = Receipt(
            tokens=framing + sum(tokens.values()),
            available=self.budget.available,
            reserved=self.budget.reserved,
            framing=framing,
            sources=tokens,
            kept=[_entry(candidate) for candidate in kept],
            dropped=[_entry(candidate) for candidate in candidates if candidate.reason],
            redactions=redactions,
            failures=[govern_failure(failure, self.rules) for failure in failures],
        )
        contents = [candidate.content for candidate in kept]
        return Brief(
            system="\n\n".join(content for content in contents if isinstance(content, str)),
            messages=[content for content in contents if isinstance(content, Message)],
            tools=[content for content in contents if isinstance(content, Tool)],
            receipt=receipt,
        )

    def _govern(self, bundles: list[Bundle]) -> list[Redaction]:
        redactions: list[Redaction] = []
        for each in bundles:
            for candidate in each:
                review = Review(self.rules, candidate.source, candidate.item.id)
                candidate.content = review.content(candidate.content)
                if review.redactions:
                    candidate.tokens = cost(candidate.content, self.budget)
                    redactions += dict.fromkeys(review.redactions)
        return redactions


def _entry(candidate: Candidate) -> Entry:
    return Entry(candidate.source, candidate.item.id, candidate.tokens, candidate.reason)
