"""What a holder or a server needs to read a request that comes from another process. Nothing in one is trusted."""

import pkgutil
import re
from functools import cache
from importlib import import_module
from typing import Any

import msgspec

import cell_engine.commands
from cell import tracing
from cell_engine import checks
from cell_engine.commands.base import COMMANDS, Command, Request
from cell_engine.replies import Follow
from cell_engine.rules.effects import Taker
from cell_engine.rules.retries import check_policy
from cell_model.errors import Invalid

NODE_COMMANDS = ("cell.holder.polling", "cell.backup.commands")


@cache
def all_commands() -> dict[str, type[Command[Any]]]:
    """Every command that has a name. A command registers itself when its module is imported."""
    for module in pkgutil.iter_modules(cell_engine.commands.__path__, "cell_engine.commands."):
        import_module(module.name)
    for name in NODE_COMMANDS:
        import_module(name)
    for kind in COMMANDS.values():
        kind.make_dataclass()
    return COMMANDS


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """What `encoding.envelope` makes."""

    id: str
    cell: str | None = None
    arguments: dict[str, Any] = {}
    taker: Taker | None = None
    follow: Follow | None = None
    watcher: str | None = None
    trace: str | None = None


def read_request(kind: type[Command[Any]], given: Any, tenant: str) -> Request:
    try:
        envelope = msgspec.convert(given, Envelope)
        command = msgspec.convert(envelope.arguments, kind)
    except msgspec.ValidationError as error:
        raise Invalid(f"`{kind.command_name}` was given something of the wrong type: {error}") from None
    if not re.fullmatch("[0-9a-f]{32}", envelope.id):
        raise Invalid("a request's `id` is 32 hex digits")
    if envelope.follow:
        checks.count(envelope.follow.until, "`until`", -1)
    if envelope.taker:
        _check_taker(envelope.taker)
    return Request(
        command,
        tenant,
        envelope.id,
        envelope.cell,
        taker=envelope.taker,
        follow=envelope.follow,
        watcher=envelope.watcher,
        trace=tracing.valid(envelope.trace),
    )


def _check_taker(taker: Taker) -> None:
    if taker.room not in (0, 1):
        raise Invalid("a request takes one operation, or none")
    for act, policy in taker.acts.items():
        checks.act(act)
        check_policy(policy)
