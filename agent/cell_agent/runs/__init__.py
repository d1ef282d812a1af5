"""Runs and sessions: each is a cell, whose program is the pack's loop and whose history is the audit log."""

from cell_agent.runs.allowing import allow_for_session, is_tool_call
from cell_agent.runs.audit import read_log
from cell_agent.runs.run import Run, list_sessions
from cell_agent.runs.watching import Watcher

__all__ = ["Run", "Watcher", "allow_for_session", "is_tool_call", "list_sessions", "read_log"]
