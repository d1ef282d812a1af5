"""Parts that need packages which the core does not install."""

from importlib import import_module
from types import ModuleType

from cell_model.errors import Invalid


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise Invalid(
            f"this needs the `{extra}` extra, and its package {error.name} is missing. "
            f"In cell's source directory, run: pip install '.[{extra}]'"
        ) from None
