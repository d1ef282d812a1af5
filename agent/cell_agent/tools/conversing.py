"""Tools that the stock loop carries out itself. They are declared here so that policy judges them like any other."""

from typing import Any

from cell_agent.policy.schemas import TEXT, TEXTS, record
from cell_agent.tools.tool import Call, Tool

WORDS = TEXT | {"pattern": r"\S"}


def _left_to_the_loop(call: Call) -> str:
    return f"{call.tool.name} is allowed, and is left to the run's loop"


TOOLS = (
    Tool(
        "ask_person",
        "Ask the person something that only they can tell you.",
        record({"question": WORDS}),
        "read_only",
        _left_to_the_loop,
    ),
    Tool(
        "delegate",
        "Give a task to a sub-agent that sees nothing else, and get its answer. `tools` limits it to those.",
        record({"task": WORDS}, tools=TEXTS),
        "read_only",
        _left_to_the_loop,
    ),
)
NAMES = frozenset(tool.name for tool in TOOLS)


def is_offered(name: str, scope: dict[str, Any] | None) -> bool:
    """A scope has the `loop_tools` that its loop can carry out, and for a sub-agent perhaps the `only` others."""
    scope = scope or {}
    if name in NAMES:
        return name in scope.get("loop_tools", ())
    return scope.get("only") is None or name in scope["only"]
