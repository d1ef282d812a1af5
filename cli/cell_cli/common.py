"""What all commands share: the global options, opening the store, and printing the answer."""

import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, reduce
from typing import Any, TypeVar

import click

import cell
from cell import Answer, Denied, Error, Handle, Node, NotFound
from cell.client.connecting import open_session
from cell.stores.embedded import directory
from cell.worker.threads import ThreadDriver
from cell_cli import output
from cell_engine.commands import base

Function = TypeVar("Function", bound=Callable[..., Any])
A = TypeVar("A", bound=Answer)

MOST_TENANTS_NAMED = 3
HAS_PASSWORD = re.compile(r"://[^/]*:[^/]*@|password=")


class Settings:
    store: str | None = None
    tenant: str | None = None
    json = False
    no_state = False


SETTINGS = Settings()

cell_argument = click.argument("reference", metavar="CELL")
all_tenants_option = click.option("--all-tenants", is_flag=True, help="Every tenant's, each row with its `tenant`.")


def options(*declared: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """Several of click's decorators as one, in the order of the help."""
    return lambda function: reduce(lambda inner, option: option(inner), reversed(declared), function)


def _setting(name: str, **more: Any) -> Callable[[Any], Any]:
    """An option that is accepted both before the command and after it."""

    def keep(ctx: click.Context, option: click.Parameter, value: Any) -> None:
        if value not in (None, False):
            setattr(SETTINGS, option.name or "", value)

    return click.option(name, expose_value=False, callback=keep, is_eager=True, **more)


common_options = options(
    _setting(
        "--store",
        metavar="DIR",
        help="A directory, or a database's or server's address.  [default: $CELL_STORE, then bbg]",
    ),
    _setting("--tenant", metavar="NAME", help="Whose cells.  [default: local; all, for work and backups]"),
    _setting("--json", is_flag=True, help="Answer in JSON, as when piped."),
    _setting("--no-state", is_flag=True, help="Leave the state out of the answer."),
)


class Command(click.Command):
    """Reads `-5` as a value, and still refuses a mistyped option. Wrong usage is answered with an example."""

    NEGATIVE = re.compile(r"-(\d|Infinity)")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value = {name for p in self.params if isinstance(p, click.Option) and not p.is_flag for name in p.opts}
        marked = [
            f" {arg}" if self.NEGATIVE.match(arg) and before not in takes_value else arg
            for before, arg in zip(["", *args], args, strict=False)
        ]
        try:
            rest = super().parse_args(ctx, [*marked])
        except click.UsageError as error:
            if not isinstance(error, click.MissingParameter) and type(error) is not click.UsageError:
                raise  # Click says well enough what is wrong with one option.
            parts = (error.format_message(), inspect.cleandoc(self.help or ""), (self.epilog or "").lstrip("\b\n"))
            raise click.UsageError("\n\n".join(parts), ctx) from None
        originals = {new: old for new, old in zip(marked, args, strict=True) if new != old}
        ctx.params = {name: originals.get(v, v) if isinstance(v, str) else v for name, v in ctx.params.items()}
        return rest


def command(
    name: str, *examples: str, under: click.Group | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    declare: Any = under.command if under else click.command
    return lambda function: common_options(declare(name, cls=Command, epilog=_epilog(examples))(function))


def group(name: str, *examples: str) -> Callable[[Callable[..., None]], click.Group]:
    return lambda function: common_options(click.group(name, epilog=_epilog(examples))(function))


def _epilog(examples: tuple[str, ...]) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in examples)


def open_node(*, create: bool = False, long: bool = False, waits: bool = False) -> Node:
    """A `long` command answers other processes while it holds the store. One that `waits` also fires timers."""
    if waits:
        return cell.open(SETTINGS.store, tenant=SETTINGS.tenant, create=create)
    return Node(open_session(SETTINGS.store, SETTINGS.tenant, create=create, serve=long))


def each_tenant(node: Node) -> Iterator[Node]:
    """A node for each tenant. If `--tenant` names one, or the key is for one, there is only that."""
    return (Node(open_session(node, tenant)) for tenant in node.tenants().tenants)


def other_tenants(node: Node) -> str:
    """A sentence for someone who has named no tenant, and so sees only `local`, in a store that has others."""
    others = [] if SETTINGS.tenant else [name for name in node.tenants().tenants if name != node.tenant_id]
    if not others:
        return ""
    named = ", ".join(map(repr, others[:MOST_TENANTS_NAMED])) + (" and more" if others[MOST_TENANTS_NAMED:] else "")
    return f"This looked only in the tenant {node.tenant_id!r}. The store also has {named}, which --tenant chooses"


def note_other_tenants(node: Node) -> None:
    """An answer that has found nothing must not pass for one about the whole store."""
    if sentence := other_tenants(node):
        click.echo(f"{sentence}.", err=True)


def gather(read: Callable[[Node], Sequence[Mapping[str, Any]]], all_tenants: bool) -> list[dict[str, Any]]:
    with open_node(long=True) as node:
        if not all_tenants:
            if not (rows := read(node)):
                note_other_tenants(node)
            return [*map(fields, rows)]
        return [fields({"tenant": own.tenant_id, **row}) for own in each_tenant(node) for row in read(own)]


def require_owner() -> None:
    if directory.is_server(directory.choose(SETTINGS.store)):
        raise Denied("only the store's owner can do that: give --store its directory or database, not a server")


def ask_as_owner(asked: base.Command[A], tenant: str | None = None, create: bool = False) -> A:
    require_owner()
    session = open_session(SETTINGS.store, SETTINGS.tenant if tenant is None else tenant, create=create)
    with closing(session.link):
        return ThreadDriver(session.link).run(session.ask(asked))


@contextmanager
def open_cell(reference: str, **how: bool) -> Iterator[Handle]:
    with ExitStack() as stack:
        node = None
        try:
            handle = (node := stack.enter_context(open_node(**how))).cell(reference)
        except NotFound as error:
            elsewhere = f". {sentence}" if node and (sentence := other_tenants(node)) else ""
            raise NotFound(f"{error}{_mistaken_for_cell(reference) or elsewhere}", **error.details) from None
        yield handle


def _mistaken_for_cell(reference: str) -> str:
    """What the user may have meant by a name that no cell has."""
    if reference.endswith(".py") and os.path.isfile(reference):
        return ". That is a Python file: `cell work FILE` runs its app or its adapters"
    if reference.endswith(".rune") and os.path.isfile(reference):
        return ". That is a source file: `cell eval FILE` tries it, and `cell deploy FILE` makes it a program"
    if " " in reference and click.get_current_context().info_name == "run":
        return ". To give an agent a task, use `cell agent run TASK`"
    return ""


def act(reference: str, do: Callable[[Handle], Mapping[str, Any]], layout: str = "view", **how: bool) -> None:
    """Do something to a cell and print the answer, once the store is free again for others."""
    refusal = None
    with open_cell(reference, **how) as handle:
        try:
            answer = fields(do(handle))
        except Error as error:
            if error.view is None or not _says_more_than_its_fault(error.view):
                raise
            refusal, answer = error, fields(error.view)
    show(answer, layout)
    if refusal:
        raise refusal


def _says_more_than_its_fault(view: Answer) -> bool:
    """A repeat, a batch and a redrive each have an answer that is worth printing, though an event has faulted."""
    return bool(view.raw.get("duplicate")) or "admitted" in view or "redriven" in view


def fields(view: Mapping[str, Any]) -> dict[str, Any]:
    """A view as plain data, with `next` commands that work as they stand."""
    answer = {name: view[name] for name in view if name != "state"} if SETTINGS.no_state else dict(view)
    if isinstance(answer.get("next"), str):
        answer["next"] += _place_options(SETTINGS.store, answer.get("tenant", SETTINGS.tenant))
    return answer


@cache  # A list asks once for each row.
def _place_options(store: str | None, tenant: str | None) -> str:
    place = ["--store", store] if store and not HAS_PASSWORD.search(store) else []
    place += ["--tenant", tenant] if tenant else []
    return "".join(f" {shlex.quote(word)}" for word in place)


def show(answer: dict[str, Any], layout: str = "fields") -> None:
    output.answer(answer, layout, SETTINGS.json)
