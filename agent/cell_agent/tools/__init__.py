"""Tools: what an agent can do, each with a schema and a side-effect class."""

from cell_agent.tools.toolbox import Toolbox

__all__ = ["Toolbox"]
