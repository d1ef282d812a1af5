"""A model on loopback that speaks OpenAI's and Anthropic's formats, and says what it is told to."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

CUT = object()  # the connection is closed with no answer


class Status(NamedTuple):
    code: int
    body: str = '{"error": {"message": "no"}}'
    retry_after: str | None = None


class CutOff(str):
    """An answer that reached its limit of tokens."""


class Calls:
    """Each is a tool's name and its arguments. Arguments that are text are sent as they are."""

    def __init__(self, *calls):
        self.calls = calls


def call(name, **arguments):
    return Calls((name, arguments))


def results(request):
    """The tool results in a request of either format."""
    blocks = [block for turn in request["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    anthropic = [block["content"] for block in blocks if block["type"] == "tool_result"]
    openai = [turn["content"] for turn in request["messages"] if turn["role"] == "tool"]
    return openai + ["".join(part["text"] for part in parts) for parts in anthropic]


class Model(ThreadingHTTPServer):
    """`script` is a list of answers to give in turn, or a function from a request to its answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.keys = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # a client that was killed

    def options(self, provider="openai"):
        url = f"http://127.0.0.1:{self.server_port}" + ("/v1" if provider == "openai" else "")
        return {"provider": provider, "name": "scripted", "base_url": url}

    def variables(self):
        return {"CELL_MODEL": "scripted", "CELL_MODEL_URL": self.options()["base_url"]}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request, script = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.script
        self.server.requests.append(request)
        self.server.keys.append(self.headers["x-api-key"] or self.headers["Authorization"])
        answer = script(request) if callable(script) else script.pop(0)
        if answer is CUT:
            return self.connection.shutdown(socket.SHUT_RDWR)
        if not isinstance(answer, Status):
            text, calls = ("", answer.calls) if isinstance(answer, Calls) else (answer, ())
            form = {"/v1/chat/completions": openai, "/v1/messages": anthropic}[self.path]
            answer = Status(200, json.dumps(form(text, calls)))
        self.send_response(answer.code)
        self.send_header("Content-Type", "application/json")
        if answer.retry_after:
            self.send_header("Retry-After", answer.retry_after)
        self.end_headers()
        self.wfile.write(answer.body.encode())


def openai(text, calls):
    functions = [
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)} for name, given in calls
    ]
    tool_calls = [{"id": "call", "type": "function", "function": function} for function in functions]
    message = {"role": "assistant", "content": text or None, "tool_calls": tool_calls or None}
    finish = "length" if isinstance(text, CutOff) else "tool_calls" if calls else "stop"
    return {
        "id": "answer", "object": "chat.completion", "created": 0, "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
    }  # fmt: skip


def anthropic(text, calls):
    uses = [{"type": "tool_use", "id": "call", "name": name, "input": given} for name, given in calls]
    stop = "max_tokens" if isinstance(text, CutOff) else "tool_use" if calls else "end_turn"
    return {
        "id": "answer", "type": "message", "role": "assistant", "model": "scripted",
        "content": uses or [{"type": "text", "text": text}], "stop_reason": stop,
        "usage": {"input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 10},
    }  # fmt: skip
