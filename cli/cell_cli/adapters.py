"""The adapters that `work` and `serve` are given: Python code, and programs."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import click

from cell import Adapter, Invalid
from cell.worker.programs import program_adapter
from cell_cli.common import options
from cell_cli.loading import load


class ActOption(NamedTuple):
    """An option of the form `--flag ACT=VALUE`, which gives an --exec program one of an adapter's options."""

    flag: str
    keyword: str
    parse: Callable[[str], object]
    metavar: str
    help: str

    @property
    def parameter(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")


ACT_OPTIONS = (
    ActOption("--attempts", "attempts", int, "ACT=N", "The most attempts at an operation.  [default: a day's]"),
    ActOption("--backoff", "backoff", float, "ACT=SECONDS", "The pause before the first retry.  [default: 0.2]"),
    ActOption("--lookup", "lookup", str, "ACT=COMMAND", "A program that finds out an unknown outcome."),
    ActOption("--settle-after", "settle_after", float, "ACT=SECONDS", "How long before it is asked.  [default: 30]"),
    ActOption("--act-concurrency", "concurrency", int, "ACT=N", "The most at once, across all workers."),
    ActOption("--act-rate", "rate", str, "ACT=RATE", "The most starts across all workers, such as 100/minute."),
)

adapter_options = options(
    click.argument("file", metavar="[ADAPTERS.py|MODULE[:NAME]]", required=False),
    click.option("--exec", "commands", multiple=True, metavar="ACT=COMMAND", help="Let a program be an act's adapter."),
    click.option("--idempotent", multiple=True, metavar="ACT", help="This --exec program is safe to run again."),
    *(click.option(each.flag, multiple=True, metavar=each.metavar, help=each.help) for each in ACT_OPTIONS),
    click.option(
        "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="For adapters that set none."
    ),
    click.option(
        "--concurrency", type=click.IntRange(1, 10_000), default=16, show_default=True, help="Effects at once."
    ),
)


def gather_adapters(given: dict[str, Any]) -> list[Adapter]:
    """Make the adapters that a command's options describe, and remove those options from `given`."""
    file, timeout = given.pop("file"), given.pop("timeout")
    programs = [_split("--exec", "ACT=COMMAND", command) for command in given.pop("commands")]
    settings: dict[str, dict[str, Any]] = {act: {} for act, _ in programs}

    def settings_of(flag: str, act: str) -> dict[str, Any]:
        if act not in settings:
            raise click.UsageError(f"{flag} {act} needs an --exec for that act.")
        return settings[act]

    for act in given.pop("idempotent"):
        settings_of("--idempotent", act)["idempotent"] = True
    for option in ACT_OPTIONS:
        for text in given.pop(option.parameter):
            act, value = _split(option.flag, option.metavar, text)
            try:
                settings_of(option.flag, act)[option.keyword] = option.parse(value)
            except ValueError:
                raise click.UsageError(f"{option.flag} takes {option.metavar}, and {value!r} is not that.") from None
    loaded = [each._replace(timeout=each.timeout or timeout) for each in (_adapters_in(file) if file else [])]
    return loaded + [program_adapter(act, command, timeout, **settings[act]) for act, command in programs]


def _split(flag: str, form: str, text: str) -> tuple[str, str]:
    act, _, value = text.partition("=")
    if not (act and value.strip()):
        example = ", such as --exec 'charge=./charge.sh'" if flag == "--exec" else ""
        raise click.UsageError(f"{flag} takes {form}{example}.")
    return act, value


def _adapters_in(target: str) -> list[Adapter]:
    """Those of a module, or an attribute that is one adapter or a list of them."""
    found = load(target)
    values = [*vars(found).values()] if isinstance(found, ModuleType) else found
    if isinstance(values, Adapter) or not isinstance(values, list | tuple):
        values = [values]
    adapters = list({id(value): value for value in values if isinstance(value, Adapter)}.values())
    if not adapters:
        raise Invalid(f'{target} defines no adapter; decorate a function with @cell.adapter("NAME")')
    return adapters
