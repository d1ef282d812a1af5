"""Tools: what an agent can do, each with a schema and a side-effect class."""

from cell_agent.tools.toolbox import Toolbox, check_settings

__all__ = ["Toolbox", "check_settings"]
