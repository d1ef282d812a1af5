"""Checks on the words and numbers that come with a command. Nouns are checked by `freeze`."""

from cell_model import limits
from cell_model.errors import Invalid, Limit

HEX_DIGITS = "0123456789abcdef"
LABEL_BYTES = 256
REASON_BYTES = 64 * 1024
LARGEST_COUNT = 2**53
SHORTEST_PREFIX = 6  # An id may be given by this many of its first digits, or more.


def text(value: object, what: str, most: int | None = None) -> str:
    if not isinstance(value, str):
        raise Invalid(f"{what} must be text, not {type(value).__name__}")
    try:
        size = len(value) if value.isascii() else len(value.encode())
    except UnicodeEncodeError:
        raise Invalid(f"{what} is not valid Unicode; give it as UTF-8") from None
    if most is not None and size > most:
        raise Limit(f"{what} is {size:,} bytes long, and the limit is {most:,}")
    return value


def nonce(value: object) -> str:
    checked = text(value, "a nonce", limits.NONCE_BYTES)
    if not checked.strip():
        # An unset shell variable gives one, and every later command with it would pass for a repeat of the first.
        raise Invalid("a nonce cannot be empty or blank; give one that names this request, or leave it out")
    return checked


def label(value: object, what: str) -> str:
    """A name that goes into keys and onto terminals."""
    checked = text(value, what, LABEL_BYTES)
    if not checked or not checked.isprintable():
        raise Invalid(f"{what} cannot be empty or hold unprintable characters: {checked!r}")
    return checked


def is_hex(value: str) -> bool:
    return not value.lower().strip(HEX_DIGITS)


def id_prefix(given: str, what: str) -> str:
    """An id or its first digits, as a person types them. They are returned in lower case."""
    if not (is_hex(given) and SHORTEST_PREFIX <= len(given) <= 64):
        raise Invalid(f"{given!r} is not {what}: give {SHORTEST_PREFIX} to 64 hex digits")
    return given.lower()


def cursor(value: object, length: int) -> bytes:
    """The `next` of a page, which spells a position of this many bytes."""
    checked = text(value, "`after`")
    if len(checked) != 2 * length or not is_hex(checked):
        raise Invalid("`after` is not one that cell gave; pass the `next` of the page before")
    return bytes.fromhex(checked)


def name(value: object) -> str:
    checked = label(value, "a name")
    if len(checked) == 64 and is_hex(checked):
        raise Invalid(f"the name {checked!r} is 64 hex digits, so it would read as an id; add another character")
    return checked


def origin(value: object) -> str:
    checked = label(value, "an origin")
    if len(checked) == 64 and is_hex(checked):
        raise Invalid("an origin cannot look like a cell's id: only a cell itself may send under that")
    return checked


def act(value: object) -> str:
    checked = text(value, "an act", LABEL_BYTES)
    if not (checked.isascii() and checked.isidentifier()):
        hint = f"; the act of `{checked}` is {checked.removeprefix('host::')!r}" if checked.startswith("host::") else ""
        raise Invalid(f"{checked!r} is not an act's name, which is one word such as emit, host or charge{hint}")
    return checked


def count(value: object, what: str, least: int = 0) -> int:
    if type(value) is not int or not least <= value <= LARGEST_COUNT:
        raise Invalid(f"{what} must be a whole number from {least} to 2^53, not {value!r}")
    return value


def particle(value: object, what: str) -> bytes:
    """A whole id, which a program has passed on from an answer."""
    checked = text(value, what)
    if len(checked) != 64 or not is_hex(checked):
        raise Invalid(f"{what} is not one that cell gave")
    return bytes.fromhex(checked)
