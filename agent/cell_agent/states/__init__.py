"""The deployed pack, and saved code states and memory states."""

from cell_agent.states.states import States

__all__ = ["States"]
