"""Every command, declared once.

A command is a typed class. It carries its fields, its answer's type, the role that it needs, and its rule. The Python
methods, the socket, HTTP and OpenAPI are all derived from it. CONTRIBUTING.md shows how to add one.
"""
