"""`cell serve`. These names are for packages that add routes, and need no extra; docs/server.md describes them."""

from cell.server.api import Api, Call, Signed
from cell.server.fields import Field, read_body

__all__ = ["Api", "Call", "Field", "Signed", "read_body"]
