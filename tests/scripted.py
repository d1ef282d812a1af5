"""A model on loopback that speaks Chat Completions, Responses and Messages, and says what it is told to.

It refuses the requests that `providers` says a real one would.
"""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import providers

CUT = object()  # the connection is closed with no answer


class Status(NamedTuple):
    code: int
    body: str = '{"error": {"message": "no"}}'
    retry_after: str | None = None


class CutOff(str):
    """An answer that reached its limit of tokens."""


class Stalling(str):
    """An answer that gives this text if it is streamed, and never ends."""


class Ended(NamedTuple):
    """An answer with this ending, in the provider's own word for it."""

    ending: str | None
    answer: object


class Calls:
    """Each is a tool's name and its arguments. Arguments that are text are sent as they are."""

    def __init__(self, *calls, text=""):
        self.calls, self.text = calls, text


def call(name, **arguments):
    return Calls((name, arguments))


def results(request):
    """The tool results in a request of any format."""
    if "input" in request:
        return [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]
    blocks = [block for turn in request["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    anthropic = [block["content"] for block in blocks if block["type"] == "tool_result"]
    openai = [turn["content"] for turn in request["messages"] if turn["role"] == "tool"]
    return openai + [
        parts if isinstance(parts, str) else "".join(part["text"] for part in parts) for parts in anthropic
    ]


class Model(ThreadingHTTPServer):
    """`script` is a list of answers to give in turn, or a function from a request to its answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.keys = [], [], []
        self.thinking = None  # The reasoning that comes with each call, and must then come back with it.
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # a client that was killed

    def options(self, api="chat"):
        url = f"http://127.0.0.1:{self.server_port}"
        if api == "messages":
            return {"provider": "anthropic", "name": "scripted", "base_url": url}
        return {"provider": "openai", "name": "scripted", "base_url": f"{url}/v1", "api": api}

    def variables(self):
        return {"CELL_MODEL": "scripted", "CELL_MODEL_URL": self.options()["base_url"]}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def do_POST(self):
        request, script = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.script
        self.server.requests.append(request)
        self.server.keys.append(self.headers["x-api-key"] or self.headers["Authorization"])
        api, thinking = providers.APIS[self.path.partition("?")[0]], self.server.thinking
        if complaint := next(api.complaints(request, thinking), None):
            answer = Status(400, json.dumps({"error": {"type": "invalid_request_error", "message": complaint}}))
        else:
            answer = script(request) if callable(script) else script.pop(0)
        if answer is CUT:
            return self.connection.shutdown(socket.SHUT_RDWR)
        if isinstance(answer, Stalling):
            if request.get("stream"):
                self.stream([*api.events(api.answer(answer, (), None, None))][: -api.closing_events])
            return self.server.closing.wait()
        if not isinstance(answer, Status):
            if not isinstance(answer, Ended):
                clean = api.called if isinstance(answer, Calls) else api.stopped
                answer = Ended(api.cut_off if isinstance(answer, CutOff) else clean, answer)
            text, calls = (
                (answer.answer.text, answer.answer.calls) if isinstance(answer.answer, Calls) else (answer.answer, ())
            )
            whole = api.answer(text, calls, answer.ending, thinking)
            if request.get("stream"):
                return self.stream(api.events(whole))
            answer = Status(200, json.dumps(whole))
        self.send_response(answer.code)
        self.send_header("Content-Type", "application/json")
        if answer.retry_after:
            self.send_header("Retry-After", answer.retry_after)
        self.end_headers()
        self.wfile.write(answer.body.encode())
