"""Runs: each is a cell, whose program is the pack's loop and whose history is the audit log."""

from cell_agent.runs.run import Run

__all__ = ["Run"]
