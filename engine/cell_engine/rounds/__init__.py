"""Programs whose code the holder lacks, and a worker runs: those written in Python. See specs/python.md.

Such an invocation goes in *rounds*. A worker is given the answers that have come, runs the code until it has to wait,
and reports what it asked for. The operations, the inbox and the endings are the ones that rune uses.
"""
