"""Workflows and actors in plain Python. specs/python.md defines them.

Their code runs in a worker, on a private event loop that does no I/O. It runs until it has to wait, and what it has
asked for is committed as one *round*. A process that lacks the running coroutine rebuilds it by running the code
again against the rounds that were recorded.
"""
