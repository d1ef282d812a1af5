"""One file for each feature, with its deeds, moves, invariants and planted bugs. Every file here is loaded."""

from importlib import import_module
from pkgutil import iter_modules


def load():
    for name in sorted(module.name for module in iter_modules(__path__)):
        import_module(f"{__name__}.{name}")
