"""Refusing, in plain words, a system that cell cannot run on."""

try:
    import fcntl  # noqa: F401
except ImportError:
    raise ImportError(
        "cell does not support Windows, since it needs Unix's file locks and sockets. "
        "Run it on Linux or macOS, or under WSL or Docker",
        name="cell",
    ) from None
