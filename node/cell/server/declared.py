"""The JSON routes that follow from the commands' declarations."""

import dataclasses
from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from cell.server.api import Api, Call, Signed
from cell.server.fields import REQUIRED, Field
from cell.transport.decoding import all_commands
from cell_engine.answers import Answer
from cell_engine.commands.base import Command

STATES = {"states": Field(bool, True, "False leaves the states out.")}


def register(api: Api) -> None:
    for kind in all_commands().values():
        if kind.route:
            add_route(api, kind, kind.route)


def add_route(api: Api, kind: type[Command[Any]], route: str) -> None:
    """Add a route that hands its fields to a command. Those that its path does not hold are its query or its body."""
    assert kind.role
    method, path = route.split()
    fields = {name: field for name, field in fields_of(kind).items() if f"{{{name}}}" not in path}
    query, body = (STATES | fields, None) if method == "GET" else (STATES, fields)

    @api.route(method, path, role=kind.role, query=query, body=body, summary=summary_of(kind), answer=kind.answer_type)
    async def handle(call: Call) -> Signed | dict[str, Any]:
        return await ask(call, command_from(call, kind, call.query | (call.body or {}) | call.path))


def summary_of(kind: type[Command[Any]]) -> str:
    return (kind.__doc__ or "").partition("\n")[0]


def fields_of(kind: type[Command[Any]]) -> dict[str, Field]:
    """A command's fields, by the words that its route has for them."""
    return {kind.spelled.get(field.name, field.name): _field_of(field) for field in _declared_fields(kind)}


def _declared_fields(kind: Any) -> tuple[dataclasses.Field[Any], ...]:
    kind.make_dataclass()
    return dataclasses.fields(kind)


def _field_of(field: dataclasses.Field[Any]) -> Field:
    kind, about = field.type, ""
    if get_origin(kind) is Annotated:
        kind, *marks = get_args(kind)
        about = next((mark for mark in marks if isinstance(mark, str)), "")
    if get_origin(kind) in (UnionType, Union):  # It is `X | None`, and null stands for a field that is not given.
        kind = get_args(kind)[0]
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    kind = object if kind is Any else list if kind == list[Any] else kind
    return Field(kind, REQUIRED if default is dataclasses.MISSING else default, about)


def command_from(call: Call, kind: type[Command[Any]], given: Mapping[str, Any]) -> Command[Any]:
    arguments = {field.name: given[kind.spelled.get(field.name, field.name)] for field in _declared_fields(kind)}
    return kind(**arguments).on_behalf_of(call.caller)


async def ask(call: Call, command: Command[Any]) -> Signed | dict[str, Any]:
    answer = await call.within.drive(call.within.session.ask(command, call.path.get("cell")), call.has_large_body)
    return signed(call, answer) if command.writes else shown(call, answer)


def shown(call: Call, answer: Answer) -> dict[str, Any]:
    if not call.query["states"]:
        answer.raw.pop("state", None)
    return answer.raw


def signed(call: Call, answer: Answer) -> Signed:
    return Signed(shown(call, answer), answer.raw["cell"], answer.raw.get("head"))
