"""Approvals that stand for the rest of a session.

Each is a grant on the session's cell, of an act that no code uses. So it is in history, only the store's owner can
give it, and `cell revoke` takes it back.
"""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import cell

# For these, an approval covers the file or the host. For any other tool it covers the very same call.
COVERED_ARGUMENTS = {"write_file": ["path"], "edit_file": ["path"], "fetch_url": []}
APPROVER = "allowed for the session"


def allow_for_session(handle: cell.Handle, wait: Mapping[str, Any]) -> None:
    """Approve a tool's call that waits, and all later ones like it."""
    handle.approve(wait["operation"])
    handle.grant(_grant_for(wait["arguments"]))


def approve_if_allowed(handle: cell.Handle, wait: Mapping[str, Any]) -> bool:
    if wait["status"] != "awaiting-approval" or not is_tool_call(wait):
        return False
    if _grant_for(wait["arguments"]) not in handle.inspect().grants:
        return False
    handle.approve(wait["operation"], by=APPROVER)
    return True


def is_tool_call(wait: Mapping[str, Any]) -> bool:
    return isinstance(wait["arguments"], dict) and {"tool", "arguments", "reason"} <= wait["arguments"].keys()


def _grant_for(asked: Mapping[str, Any]) -> str:
    """Policy's reason names the host, or the file that a path leads to once its links are resolved."""
    tool, arguments = asked["tool"], asked["arguments"]
    covered = {name: arguments.get(name) for name in COVERED_ARGUMENTS.get(tool, arguments)}
    return "allowed_" + sha256(json.dumps([tool, asked["reason"], covered], sort_keys=True).encode()).hexdigest()[:32]
