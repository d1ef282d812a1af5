"""What users bring: source files, JSON values, and files of JSON Lines."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any, BinaryIO

from cell.client.imports import SOURCE_FILE_BYTES
from cell.files import decode, open_input, size_of
from cell_model import limits
from cell_model.errors import Error, Invalid, Limit
from cell_model.jsontext import parse_json

# JSON may spell a byte in six, and be indented; the noun itself is measured exactly afterwards.
JSON_BYTES = 8 * limits.VALUE_BYTES


def opened(path: str) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == "-" else open_input(path)


def read_text(path: str, most: int, limit: str) -> str:
    with opened(path) as file:
        data = file.read(most + 1)
        name = "standard input" if path == "-" else path
        if len(data) > most:
            raise Limit(f"{name} is {size_of(file, most)}, which is larger than the limit of {limit}")
    return decode(data, name)


def read_source(path: str) -> str:
    if path.endswith(".py"):
        raise Invalid(
            f"{path} is Python, and this command takes rune. An app in Python is run by `cell deploy`, `cell start` "
            "and `cell work`"
        )
    return read_text(path, SOURCE_FILE_BYTES, "1 MiB for source")


def read_value(argument: str, state: bool = False) -> Any:
    """The value that an argument stands for. It is JSON itself, `@file`, or `-` for standard input."""
    if argument != "-" and not argument.startswith("@"):
        try:
            return parse_json(argument)
        except Invalid as error:
            raise Invalid(f"{error}{_shell_advice(argument, str(error))}", **error.details) from None
    path = argument.removeprefix("@")
    if state:
        text = read_text(path, limits.STATE_BYTES, "1 GiB for a state")
    else:
        text = read_text(path, JSON_BYTES, "16 MiB for a value")
    try:
        return parse_json(text)
    except Error as error:
        name = "standard input" if path == "-" else path
        way = ". To submit one event for each line, give `--lines FILE`" if "a second value" in str(error) else ""
        raise type(error)(f"{name}: {error}{way}", **error.details) from None


def _shell_advice(argument: str, problem: str) -> str:
    """A shell takes the quotes out of an argument, so the user may well have typed them."""
    if os.path.isfile(argument):
        return f". To read the value from that file, write @{argument}"
    if "need double quotes" not in problem:
        return ""
    example = '{"item": "lamp"}' if argument.startswith(("{", "[")) or "=" in argument else '"hello"'
    return f", inside the shell's single ones, as in '{example}'"


def json_lines(file: BinaryIO, name: str) -> Iterator[Any]:
    """One value for each line that is not blank."""
    pieces = iter(lambda: file.readline(JSON_BYTES + 1), b"")
    for number, line in enumerate(chain.from_iterable(map(bytes.splitlines, pieces)), 1):
        try:
            if len(line) > JSON_BYTES:
                raise Limit(f"it is over {JSON_BYTES:,} bytes, which is larger than the limit of 16 MiB for a value")
            if text := decode(line, "it").strip(" \t\r\n"):
                yield parse_json(text)
        except Error as error:
            problem = str(error).replace("line 1, ", "")
            way = ". Each line must be one whole JSON value" if "before its brackets" in problem else ""
            if way and number == 1:
                way += "; `jq -c '.[]'` turns a list into such lines, and `jq -c .` an indented value"
            raise type(error)(f"{name}, line {number}: {problem}{way}. Nothing was done", line=number) from None


@contextmanager
def checked_lines(path: str) -> Iterator[tuple[Iterator[Any], int]]:
    """The values of a JSON Lines file, and their count. All are read once first, so a bad line changes nothing."""
    import shutil
    import tempfile

    name = "standard input" if path == "-" else path
    with opened(path) as given, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(given, copy)  # A pipe can be read only once, and a file may still be growing.
        copy.seek(0)
        count = sum(1 for _ in json_lines(copy, name))
        copy.seek(0)
        yield json_lines(copy, name), count
