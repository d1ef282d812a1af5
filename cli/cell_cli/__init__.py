"""The `cell` command: options in, views out. It holds no rules of its own."""

try:
    import cell  # noqa: F401
except ImportError as error:
    if error.name != "cell":
        raise
    raise SystemExit(f"error: {error}") from None  # The system is not supported, and a traceback would add nothing.
