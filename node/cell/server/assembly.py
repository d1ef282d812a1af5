"""Gathering the route table: the built-in routes, and those that installed packages add."""

from importlib.metadata import entry_points

from cell.log import log
from cell.server import bundles, declared, many, native, resources
from cell.server.api import Api

ENTRY_POINTS = "cell.server"


def assemble(store: str) -> Api:
    api = Api(store)
    for module in (resources, declared, many, bundles, native):
        module.register(api)
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            register = entry.load()
        except ModuleNotFoundError as error:
            log().info("the routes of %s are left out, as the package %s is missing", entry.name, error.name)
        else:
            register(api)
    return api
