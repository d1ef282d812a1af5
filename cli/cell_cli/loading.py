"""Loading the user's own code, named as for uvicorn: `shop/adapters.py`, `shop.adapters` or `shop.app:name`."""

import os
import sys
import traceback
from contextlib import redirect_stdout
from functools import reduce
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from cell import Adapter, Error, Invalid, NotFound

if TYPE_CHECKING:
    from cell import App


class Served(NamedTuple):
    adapters: list[Adapter]
    app: "App | None"


def load_served(target: str) -> Served:
    """The adapters and the app of a module, or of an attribute that is one of them or a list of them."""
    served = _served_in(target)
    if not (served.adapters or served.app):
        raise Invalid(
            f'{target} defines no adapter or app; decorate a function with @cell.adapter("NAME"), or make a cell.App()'
        )
    return served


def load_app(target: str) -> "App":
    if (app := _served_in(target).app) is None:
        raise Invalid(f"{target} is not a `cell.App` and holds none; name one as MODULE:APP")
    return app


def names_python(target: str) -> bool:
    """Whether a command that takes a rune file or an app has been given an app."""
    if os.path.exists(target):
        return target.endswith(".py")
    is_module = all(map(str.isidentifier, target.split("."))) and not target.endswith(".rune")
    return ":" in target or target.endswith(".py") or (is_module and _is_module_here(target))


def _is_module_here(name: str) -> bool:
    path = Path(*name.split("."))
    return path.with_suffix(".py").is_file() or path.is_dir()


def _served_in(target: str) -> Served:
    from cell import App  # It imports asyncio, which most commands do without.

    found = load(target)
    values = [*vars(found).values()] if isinstance(found, ModuleType) else found
    if isinstance(values, Adapter) or not isinstance(values, list | tuple):
        values = [values]
    distinct = {id(value): value for value in values}.values()
    apps = [value for value in distinct if isinstance(value, App)]
    if len(apps) > 1:
        raise Invalid(f"{target} holds {len(apps)} apps; name one of them, as in MODULE:APP")
    return Served([value for value in distinct if isinstance(value, Adapter)], apps[0] if apps else None)


def load(target: str) -> object:
    """The module that `target` names, or the attribute of it that follows a colon."""
    place, colon, attribute = target.rpartition(":")
    if not colon or os.path.isfile(target):
        place, attribute = target, ""
    module = _load_module(place)
    try:
        return reduce(getattr, attribute.split("."), module) if attribute else module
    except AttributeError:
        raise NotFound(f"{place} has no attribute `{attribute}`") from None


def _load_module(place: str) -> ModuleType:
    is_file = os.path.isfile(place)
    if is_file and place.endswith(".rune"):
        raise Invalid(f"{place} is rune, which `cell deploy` takes; give this command the Python file of its adapters")
    if not is_file and (place.endswith(".py") or not all(map(str.isidentifier, place.split(".")))):
        raise NotFound(f"there is no file {place}")
    try:
        with redirect_stdout(sys.stderr):  # Standard output is for the command's answer alone.
            if is_file:
                return _load_file(Path(os.path.abspath(place)))
            sys.path.insert(0, os.getcwd())
            return import_module(place)
    except Error:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not is_file and f"{place}.".startswith(f"{error.name}."):
            raise NotFound(f"there is no file or module {place} here, and none is installed") from None
        raise Invalid(f"{_where(place, error)} could not be loaded: {type(error).__name__}: {error}") from None


def _load_file(path: Path) -> ModuleType:
    """A file in a package is imported as a part of it. Any other is run as a script is, beside its neighbours."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    sys.path.insert(0, str(root))
    # These come last, so that a neighbour such as shop/email.py hides nothing of Python's own.
    sys.path += [str(path.parent), os.getcwd()]
    is_in_package = root != path.parent
    if not is_in_package and path.is_relative_to(Path.cwd()):
        root = Path.cwd()  # A folder without an __init__.py is a package too, as seen from here.
    parts = path.relative_to(root).with_suffix("").parts
    is_importable = path.suffix == ".py" and all(map(str.isidentifier, parts)) and parts[0] not in sys.modules
    name = ".".join(parts).removesuffix(".__init__") if is_importable else "cell_adapters"
    if is_in_package and is_importable:
        return import_module(name)
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _where(place: str, error: Exception) -> str:
    """The last line of the user's own code that the error came through."""
    frames = traceback.extract_tb(error.__traceback__)
    if os.path.isfile(place):
        lines = [frame.lineno for frame in frames if frame.filename == os.path.abspath(place)]
        return f"{place}:{lines[-1]}" if lines else place
    own = [frame for frame in frames if frame.name == "<module>"]
    return f"{place} ({own[-1].filename}:{own[-1].lineno})" if own else place
