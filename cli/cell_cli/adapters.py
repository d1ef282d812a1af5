"""What `work` and `serve` are given to run: adapters in Python, an app, and programs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import click

from cell.worker.programs import program_adapter
from cell_cli.common import options
from cell_cli.loading import Served, load_served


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
    click.argument("file", metavar="[FILE.py|MODULE[:NAME]]", required=False),
    click.option("--exec", "commands", multiple=True, metavar="ACT=COMMAND", help="Let a program be an act's adapter."),
    click.option("--idempotent", multiple=True, metavar="ACT", help="This --exec program is safe to run again."),
    *(click.option(each.flag, multiple=True, metavar=each.metavar, help=each.help) for each in ACT_OPTIONS),
    click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="For adapters and steps that set none.",
    ),
    click.option(
        "--concurrency", type=click.IntRange(1, 10_000), default=16, show_default=True, help="Effects at once."
    ),
)


def gather_adapters(given: dict[str, Any]) -> Served:
    """Make the adapters and load the app that a command's options describe, and remove those options from `given`."""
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
    loaded, app = load_served(file) if file else Served([], None)
    if app:
        app.step_timeout = app.step_timeout or timeout
    adapters = [each._replace(timeout=each.timeout or timeout) for each in loaded]
    adapters += [program_adapter(act, command, timeout, **settings[act]) for act, command in programs]
    return Served(adapters, app)


def _split(flag: str, form: str, text: str) -> tuple[str, str]:
    act, _, value = text.partition("=")
    if not (act and value.strip()):
        example = ", such as --exec 'charge=./charge.sh'" if flag == "--exec" else ""
        raise click.UsageError(f"{flag} takes {form}{example}.")
    return act, value
