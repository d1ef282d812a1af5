"""The deployed pack, and saved code states and memory states."""

from cell_agent.states.states import RUN_PREFIX, States

__all__ = ["RUN_PREFIX", "States"]
