"""The rules of a cell, as pure transitions: no disk, clock, thread or randomness.

A transition takes a `Turn`, decides what happens, and says so in records. `fold` alone turns records
into a new head and index rows, so live commands, replay and import cannot disagree about what a record means.
"""
