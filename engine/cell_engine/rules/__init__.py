"""What may happen to a cell. A rule checks and decides, and says what happened in records, which the fold applies.

Start with `admission.py`, by which an event comes in, `invocation.py`, which runs it, and `effects.py`.
"""
