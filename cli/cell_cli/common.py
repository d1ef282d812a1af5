"""What all commands share: the global options, opening the store, and printing the answer."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from cell import Error, Handle, Node
from cell.connecting import open_session
from cell_cli import output

Function = TypeVar("Function", bound=Callable[..., Any])


class Settings:
    store: str | None = None
    tenant = "local"
    json = False
    no_state = False


SETTINGS = Settings()

cell_argument = click.argument("reference", metavar="CELL")


def common_options(function: Function) -> Function:
    """They are accepted both before the command and after it."""

    def keep(ctx: click.Context, option: click.Parameter, value: Any) -> None:
        if value not in (None, False):
            setattr(SETTINGS, option.name or "", value)

    shared: dict[str, Any] = {"expose_value": False, "callback": keep, "is_eager": True}
    for option in (
        click.option("--no-state", is_flag=True, help="Leave the state out of the answer.", **shared),
        click.option("--json", is_flag=True, help="Answer in JSON, as when piped.", **shared),
        click.option("--tenant", metavar="NAME", help="Whose cells.  [default: local]", **shared),
        click.option("--store", metavar="DIR", help="The store.  [default: $CELL_STORE, then bbg]", **shared),
    ):
        function = option(function)
    return function


class Command(click.Command):
    """Reads `-5` as a value, and still refuses a mistyped option."""

    NEGATIVE = re.compile(r"-(\d|Infinity)")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value = {name for p in self.params if isinstance(p, click.Option) and not p.is_flag for name in p.opts}
        marked = [
            f" {arg}" if self.NEGATIVE.match(arg) and before not in takes_value else arg
            for before, arg in zip(["", *args], args, strict=False)
        ]
        rest = super().parse_args(ctx, [*marked])
        originals = {new: old for new, old in zip(marked, args, strict=True) if new != old}
        ctx.params = {name: originals.get(v, v) if isinstance(v, str) else v for name, v in ctx.params.items()}
        return rest


def command(name: str, *examples: str) -> Callable[[Callable[..., None]], click.Command]:
    return lambda function: common_options(click.command(name, cls=Command, epilog=_epilog(examples))(function))


def group(name: str, *examples: str) -> Callable[[Callable[..., None]], click.Group]:
    return lambda function: common_options(click.group(name, epilog=_epilog(examples))(function))


def _epilog(examples: tuple[str, ...]) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in examples)


def open_node(*, create: bool = False, long: bool = False, waits: bool = False) -> Node:
    """A `long` command answers other processes while it holds the store. One that `waits` also fires timers."""
    session = open_session(SETTINGS.store, SETTINGS.tenant, create=create, serve=long or waits)
    if waits:
        session.start_worker({}, 1)
    return Node(session)


@contextmanager
def open_cell(reference: str, **how: bool) -> Iterator[Handle]:
    with open_node(**how) as node:
        yield node.cell(reference)


def act(reference: str, do: Callable[[Handle], Mapping[str, Any]], layout: str = "view", **how: bool) -> None:
    """Do something to a cell and print the answer, once the store is free again for others."""
    refusal = None
    with open_cell(reference, **how) as handle:
        try:
            answer = fields(do(handle))
        except Error as error:
            if error.view is None or not (error.view.raw.get("duplicate") or "admitted" in error.view):
                raise
            refusal, answer = error, fields(error.view)  # a repeat or a batch has an answer besides its fault
    show(answer, layout)
    if refusal:
        raise refusal


def fields(view: Mapping[str, Any]) -> dict[str, Any]:
    """A view as plain data, with `next` commands that work as they stand."""
    answer = {name: view[name] for name in view if not (name == "state" and SETTINGS.no_state)}
    if isinstance(answer.get("next"), str):
        place = ["--store", SETTINGS.store] if SETTINGS.store and "://" not in SETTINGS.store else []
        place += ["--tenant", SETTINGS.tenant] if SETTINGS.tenant != "local" else []
        answer["next"] = " ".join([answer["next"], *map(shlex.quote, place)])
    return answer


def show(answer: dict[str, Any], layout: str = "fields") -> None:
    output.answer(answer, layout, SETTINGS.json)
