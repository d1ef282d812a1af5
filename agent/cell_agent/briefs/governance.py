"""Rules that allow, redact or reject what survived pruning."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import cell
from cell_agent.briefs.brief import Failure, Redaction
from cell_agent.briefs.content import Content, Tool


class Rule(Protocol):
    @property
    def name(self) -> str: ...

    def review(self, text: str, source: str) -> str:
        """Return `text` to allow it or other text to redact it. Raise `cell.Denied` to reject the brief."""


class Redact:
    """Replace every match of a regular expression. The replacement is taken literally."""

    def __init__(self, name: str, pattern: str | re.Pattern[str], replacement: str = "[redacted]") -> None:
        self.name, self._pattern, self._replacement = name, _compile(name, pattern), replacement

    def review(self, text: str, source: str) -> str:
        return self._pattern.sub(lambda match: self._replacement if match[0] else "", text)


class Reject:
    """Refuse a brief in which a regular expression matches."""

    def __init__(self, name: str, pattern: str | re.Pattern[str]) -> None:
        self.name, self._pattern = name, _compile(name, pattern)

    def review(self, text: str, source: str) -> str:
        if self._pattern.search(text):
            raise cell.Denied("it holds forbidden text; remove that or change the rule")
        return text


def _compile(name: str, pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise cell.Invalid(f"the pattern of rule {name} is no regular expression: {error}") from None


class Review:
    """One item's passage through the rules. Ids and tools' names are left alone, since calls refer to them."""

    def __init__(self, rules: Sequence[Rule], source: str, item: str) -> None:
        self._rules, self._source, self._item = rules, source, item
        self.redactions: list[Redaction] = []

    def content(self, content: Content) -> Content:
        if isinstance(content, str):
            return self.text(content, "content")
        changes: dict[str, Any]
        if isinstance(content, Tool):
            changes = {
                "description": self.text(content.description, "description"),
                "parameters": self._data(content.parameters, "parameters"),
            }
        else:
            changes = {
                "content": self.text(content.content, "content"),
                "images": [url for url in content.images if self._allows_image(url)],
                "tool_calls": [
                    call.to_json() | {"arguments": self._data(call.arguments, "arguments")}
                    for call in content.tool_calls
                ],
            }
        return replace(content, **changes) if self.redactions else content

    def text(self, text: str, field: str) -> str:
        for rule in self._rules:
            try:
                reviewed = rule.review(text, self._source)
            except cell.Denied as denial:
                raise cell.Denied(
                    f"rule {rule.name} rejects item {self._item} of {self._source}: {denial}",
                    rule=rule.name,
                    source=self._source,
                    item=self._item,
                ) from None
            if not isinstance(reviewed, str):
                raise cell.Invalid(f"rule {rule.name} must return text; to allow, return what it was given")
            if reviewed != text:
                self.redactions.append(Redaction(self._source, self._item, field, rule.name))
                text = reviewed
        return text

    def _allows_image(self, url: str) -> bool:
        """An address with a redaction in it leads nowhere, so its image is left out. Pixels are not reviewed."""
        return url.startswith("data:") or self.text(url, "images") == url

    def _data(self, value: Any, field: str) -> Any:
        """Rules see keys and values one by one: no escape hides a match, and the result is still JSON."""
        if isinstance(value, dict):
            return {self._data(key, field): self._data(inner, field) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._data(inner, field) for inner in value]
        if value is None or isinstance(value, bool):
            return value
        reviewed = self.text(str(value), field)
        return value if reviewed == str(value) else reviewed


def govern_failure(failure: Failure, rules: Sequence[Rule]) -> Failure:
    """An error may quote what its source was reading, and the receipt outlives the brief."""
    try:
        return replace(failure, error=Review(rules, failure.source, "error").text(failure.error, "error"))
    except cell.Denied as denial:
        return replace(failure, error=f"withheld by rule {denial.details['rule']}")
