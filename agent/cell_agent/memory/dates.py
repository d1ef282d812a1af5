"""The day or month that a query names, in English or as an ISO date."""

import calendar
import re
from datetime import date
from typing import NamedTuple, Self

from cell_agent.memory.words import MONTHS

DAYS_BEFORE, DAYS_AFTER = 1, 7  # People tell of an event on its eve, or in the week that follows it.

ISO_DATE = re.compile(r"\b(?P<year>\d{4})-(?P<month>0[1-9]|1[0-2])-(?P<day>\d\d)\b")
SPELLED_DATE = re.compile(
    rf"(?:\b(?P<day_first>\d\d?)(?:st|nd|rd|th)? (?:of )?)?\b(?P<month>{'|'.join(MONTHS)})\b"
    r"(?: (?P<day>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? ?(?P<year>\d{4})\b)?"
)


def month_term(month: int) -> str:
    """No text has this term. Each turn is given that of its month, so that a period's turns can be looked up."""
    return f"@{month}"


class Period(NamedTuple):
    """A day or a month that a query names. Without a year, it is that of any year."""

    year: int | None
    month: int
    day: int | None
    spelling: str

    @classmethod
    def named_in(cls, text: str) -> Self | None:
        if found := ISO_DATE.search(text):
            return cls(int(found["year"]), int(found["month"]), int(found["day"]), found[0])
        for found in SPELLED_DATE.finditer(text.lower()):
            if found[0] != "may" or found.string.endswith("in ", 0, found.start()):  # Alone it is mostly the verb.
                year, day = int(found["year"] or 0), int(found["day_first"] or found["day"] or 0)
                return cls(year or None, MONTHS.index(found["month"]) + 1, day or None, found[0])
        return None

    def month_terms(self) -> list[str]:
        """Those of every turn that may be near it."""
        return [month_term((self.month + step - 1) % 12 + 1) for step in (-1, 0, 1)]

    def is_near(self, said: date) -> bool:
        for year in [self.year] if self.year else [said.year, max(said.year - 1, 1)]:
            first = date(year, self.month, 1).toordinal() + (self.day or 1) - 1
            last = first if self.day else first + calendar.monthrange(year, self.month)[1] - 1
            if first - DAYS_BEFORE <= said.toordinal() <= last + DAYS_AFTER:
                return True
        return False
