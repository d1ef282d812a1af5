"""The memory that a request reaches."""

from functools import cache

import cell
from cell.server import Call
from cell_agent.memory.memory import Memory
from cell_agent.policy import require_writable
from cell_agent.states import States

memory_for = cache(Memory)  # A tenant has one node, so its requests share one index.


def memory_of(call: Call, writing: str | None = None) -> Memory:
    """`writing` names the table that the request would change."""
    for given in (call.query, call.body):
        if isinstance(given, dict) and given.pop("tenant_id", None) not in (None, call.tenant):
            raise cell.Denied(f"the credential is for the tenant {call.tenant!r}; give that `tenant_id`, or none")
        if isinstance(given, dict) and given.get("all_owners") and call.role != "admin":
            raise cell.Denied("`all_owners` needs the role admin; give the owner's `user_id` or `agent_id`")
    if writing:
        require_writable(States(call.node).pack().policy, writing)
    return memory_for(call.node)
