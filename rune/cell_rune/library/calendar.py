"""Times as people write them. A time is Unix milliseconds, and a *reading* is what the clocks of a zone show.

A program can catch these faults and keep their reasons, so none of them quotes a message of Python's.
"""

import re
from datetime import datetime, timedelta, timezone
from math import floor

from cell_rune.library.chance import outside_of
from cell_rune.library.containers import as_map
from cell_rune.library.registry import builtin
from cell_rune.library.texts import read_text
from cell_rune.run import Run
from cell_rune.values import NUMBERS, TEXTS, Failure, Value, fault, quote, wrong_type

STEPS = 60
ZONE_STEPS = 100  # The further price of each question to a zone's rules, since the engine must store the answer.
LONGEST_ZONE = 64

EPOCH, MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)
# Python's dates have a year to spare at each end, so no offset can carry one of these out of its range.
EARLIEST, LATEST = datetime(2, 1, 1), datetime(9999, 1, 1)
FIELDS = ("year", "month", "day", "hour", "minute", "second", "millisecond")
DERIVED_FIELDS = ("offset", "weekday")

# What Python accepts grows from one version to the next, and a stored program must keep its meaning.
_ISO = re.compile(
    r"""
    \d{4}-\d\d-\d\d
    (?: [T ] (?:[01]\d|2[0-3]) :\d\d (?: :\d\d (?:[.,]\d{1,9})? )?
        (?: Z | [-+]\d\d (?: [0-5]\d | (?::[0-5]\d){1,2} )? )?
    )?
    """,
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)


def _out_of_range(who: str) -> Failure:
    return fault(f"{who} works on the years from {EARLIEST.year} to {LATEST.year - 1}; a time is in milliseconds")


def _moved(who: str, time: datetime, milliseconds: int) -> datetime:
    if not (EARLIEST - time) // MILLISECOND <= milliseconds < (LATEST - time) // MILLISECOND:
        raise _out_of_range(who)
    return time + milliseconds * MILLISECOND


def _whole(who: str, value: Value) -> int:
    if type(value) is not int:
        raise wrong_type(who, "a whole number", value)
    return value


def _offset(run: Run, who: str, zone: Value, time: datetime, suffix: str) -> int:
    """The milliseconds by which a zone is ahead, at a time in UTC if the suffix is `Z`, or else at a reading."""
    if zone is ...:
        return 0
    if type(zone) not in TEXTS or len(zone) > LONGEST_ZONE:
        raise wrong_type(who, "the name of a time zone", zone)
    if (name := str(zone)) == "UTC":
        return 0
    run.spend(ZONE_STEPS)
    question = f"{name} {time.isoformat(timespec='seconds')}{suffix}"
    seconds = outside_of(run, "a time zone other than UTC").offset(question, run.subject.now)
    if seconds is None:
        raise fault(f"there is no time zone {quote(name)}; give an IANA name, such as Europe/Berlin or UTC")
    return seconds * 1000


def _reading(run: Run, who: str, time: Value, zone: Value) -> tuple[datetime, int]:
    """What a zone's clocks show at a time, and their offset."""
    if type(time) not in NUMBERS:
        raise wrong_type(who, "a time in milliseconds, such as `~now` or what `from_iso` gives", time)
    in_utc = _moved(who, EPOCH, floor(time))
    offset = _offset(run, who, zone, in_utc, "Z")
    return _moved(who, in_utc, offset), offset


def _time(run: Run, who: str, reading: datetime, zone: Value) -> int:
    if not EARLIEST <= reading < LATEST:
        raise _out_of_range(who)
    return (reading - EPOCH) // MILLISECOND - _offset(run, who, zone, reading, "")


@builtin("to_iso", steps=STEPS)
def to_iso(run: Run, time: Value, zone: Value = ...) -> str:
    reading, offset = _reading(run, "`to_iso`", time, zone)
    digits = "milliseconds" if reading.microsecond else "seconds"
    if not offset:
        return f"{reading.isoformat(timespec=digits)}Z"
    return reading.replace(tzinfo=timezone(offset * MILLISECOND)).isoformat(timespec=digits)


@builtin("from_iso", steps=STEPS, gives=int)
def from_iso(run: Run, text: Value, zone: Value = ...) -> int:
    spelled = read_text(run, "`from_iso`", text)
    try:
        parsed = datetime.fromisoformat(spelled.upper() if _ISO.fullmatch(spelled) else "")
    except ValueError:
        raise wrong_type("`from_iso`", 'a real date or time, written like "2027-01-31T09:00:00Z"', text) from None
    if (offset := parsed.utcoffset()) is not None:
        return _time(run, "`from_iso`", parsed.replace(tzinfo=None), ...) - offset // MILLISECOND
    if zone is ...:
        raise fault(f'{quote(spelled)} has no offset, so `from_iso` needs a zone too, as in `from_iso(text, "UTC")`')
    return _time(run, "`from_iso`", parsed, zone)


@builtin("to_local", steps=STEPS)
def to_local(run: Run, time: Value, zone: Value = ...) -> dict[str, int]:
    reading, offset = _reading(run, "`to_local`", time, zone)
    values = (*reading.timetuple()[:6], reading.microsecond // 1000, offset, reading.isoweekday())
    return dict(sorted(zip(FIELDS + DERIVED_FIELDS, values, strict=True)))


@builtin("from_local", steps=STEPS, gives=int)
def from_local(run: Run, fields: Value, zone: Value = ...) -> int:
    who = "`from_local`"
    given = as_map(who, fields)
    known = [name for name in FIELDS + DERIVED_FIELDS if name in given]
    if len(known) != len(given) or known[:3] != list(FIELDS[:3]):
        raise fault(f"{who} needs the keys year, month and day, and may have only {', '.join(FIELDS[3:])} besides")
    numbers = [_whole(f"the {name} of {who}", given.get(name)) if name in known else 0 for name in FIELDS]
    year, month, day, hour, minute, second, millisecond = numbers
    try:
        reading = datetime(year, month, day, hour, minute, second, millisecond * 1000)
    except (ValueError, OverflowError):
        spelled = f"{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{millisecond:03}"
        raise fault(f"there is no {spelled}; `add_days` and `add_months` keep within the calendar") from None
    return _time(run, who, reading, zone)


@builtin("add_days", steps=STEPS, gives=int)
def add_days(run: Run, time: Value, days: Value, zone: Value = ...) -> int:
    who = "`add_days`"
    reading, _ = _reading(run, who, time, zone)
    if _whole(who, days) == 0:  # The reading may be the second of two, which it would not lead back to.
        return floor(float(time))
    return _time(run, who, _moved(who, reading, days * (timedelta(days=1) // MILLISECOND)), zone)


@builtin("add_months", steps=STEPS, gives=int)
def add_months(run: Run, time: Value, months: Value, zone: Value = ...) -> int:
    from calendar import monthrange  # It is slow to import, and most programs never need it.

    who = "`add_months`"
    reading, _ = _reading(run, who, time, zone)
    if _whole(who, months) == 0:
        return floor(float(time))
    year, months_before = divmod(reading.year * 12 + reading.month - 1 + months, 12)
    if not EARLIEST.year <= year < LATEST.year:
        raise _out_of_range(who)
    _, last_day = monthrange(year, months_before + 1)
    return _time(run, who, reading.replace(year, months_before + 1, min(reading.day, last_day)), zone)
