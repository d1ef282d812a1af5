"""Programs: code that is deployed under a name, in versions, with a cell for each key. See specs/programs.md.

A deploy writes a version and touches no cell. A cell looks for newer versions just before each invocation, and
records in its own history that it took them.
"""
