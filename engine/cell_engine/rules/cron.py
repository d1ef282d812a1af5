"""When a cron expression comes due in a time zone. Times are Unix milliseconds.

The fold never asks this module: each next time is recorded, so history does not depend on a machine's zone rules.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from cell_model.errors import Invalid

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
FORM = "It has five fields, for the minute, hour, day, month and weekday, as in '30 2 * * *'"


def times_after(expression: str, zone: str, after: int) -> Iterator[int]:
    """Each occurrence later than `after`, in order."""
    fields = SHORTHANDS.get(expression, expression)
    if len(fields.split()) != 5:  # Libraries disagree on whether a sixth field is the first or the last.
        raise Invalid(f"{expression!r} is not a cron expression. {FORM}")
    try:
        occurrences = CronSim(fields, datetime.fromtimestamp(after // 1000, _zone_named(zone)))
    except CronSimError as error:
        raise Invalid(f"{expression!r} is not a cron expression: {str(error).lower()}. {FORM}") from None
    for occurrence in occurrences:
        # In the hour that a change of the clock repeats, the library gives the first of the two times, which is past.
        if (time := int(occurrence.timestamp()) * 1000) > after:
            yield (after := time)


def _zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f"there is no time zone {name!r}; give an IANA name, such as Europe/Berlin or UTC") from None


def as_text(time: int) -> str:
    return datetime.fromtimestamp(time // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
