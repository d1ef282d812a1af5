"""The `cell` command: options in, views out. It holds no rules of its own."""

import gc

_was_collecting = gc.isenabled()
gc.disable()  # Importing makes many objects and no garbage, so searching them would only slow each command down.
try:
    import cell  # noqa: F401
except ImportError as error:
    if error.name != "cell":
        raise
    raise SystemExit(f"error: {error}") from None  # The system is not supported, and a traceback would add nothing.
finally:
    gc.freeze()
    if _was_collecting:
        gc.enable()
