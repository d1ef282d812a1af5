"""What a client needs to send a request and to read its reply. It is derived from the command's declaration."""

from collections.abc import Callable
from typing import Any

from cell_engine.answers import Answer
from cell_engine.commands.base import Request
from cell_engine.commands.queries import ReadChunk
from cell_engine.replies import Effect, Finished, Follow, Perform, Reply, RunRound, Waiting
from cell_engine.rounds.protocol import Task
from cell_engine.values import freeze_given
from cell_engine.views import EventView, View
from cell_model import Chunks, pack, unpack
from cell_model.errors import Error


def envelope(request: Request, chunks: Chunks) -> dict[str, Any]:
    """The part of a request that a client decides. Users' values are checked here, while they have their types."""
    arguments = dict(vars(request.command.with_frozen_values(chunks)))
    for name, (what, limit, many) in request.command.stored_fields.items():
        frozen = [
            freeze_given(value, chunks, limit, what) for value in (arguments[name] if many else [arguments[name]])
        ]
        arguments[name] = frozen if many else frozen[0]
    return {
        "id": request.id,
        "cell": request.cell,
        "arguments": arguments,
        "taker": request.taker,
        "follow": request.follow,
        "watcher": request.watcher,
        "trace": request.trace,
    }


def encode_reply(reply: Reply) -> bytes:
    """A large value goes as a reference, so it travels only if it is read."""
    fields: dict[str, Any] = reply._asdict()
    if (answer := reply.answer) is not None:
        fields |= {"answer": answer.raw, "refusal": answer.refusal and refusal_json(answer.refusal)}
    return pack(fields)


def refusal_json(error: Error) -> dict[str, Any]:
    return error.to_json() | {"error": str(error).encode(errors="backslashreplace").decode()}


def decode_reply(data: bytes, request: Request, call: Callable[[Request], Reply]) -> Reply:
    """`call` fetches the chunks of large values, if and when they are read."""

    def fetch(particle: bytes) -> bytes | None:
        cell = _cell_in(fields)
        reading = Request(ReadChunk(particle.hex()), request.tenant, request.id, cell, confined=request.confined)
        data: bytes | None = call(reading).answer.raw["data"]
        return data

    fields = unpack(data, Chunks(fetch))
    answer = None
    if fields["answer"] is not None:
        refusal = Error.from_json(fields["refusal"]) if fields["refusal"] else None
        answer = _answer_type(request)(**fields["answer"]).with_refusal(refusal)
    if "effect" in fields:
        return Perform(Effect(*fields["effect"]), fields["follow"] and Follow(*fields["follow"]), answer)
    if "task" in fields:
        follow = fields["follow"] and Follow(*fields["follow"])
        return RunRound(Task.from_row(fields["task"]), fields["tenant"], follow, answer, fields["tells_of_step"])
    if "follow" in fields:
        return Waiting(fields["cell"], Follow(*fields["follow"]), answer)
    return Finished(answer)


def _cell_in(fields: dict[str, Any]) -> str:
    if "task" in fields:
        return Task.from_row(fields["task"]).start.cell
    return Effect(*fields["effect"]).cell if "effect" in fields else str(fields["answer"]["cell"])


def _answer_type(request: Request) -> type[Answer]:
    if request.follow:
        return View if request.follow.nonce is None else EventView
    kind: type[Answer] = request.command.answer_type
    return kind
