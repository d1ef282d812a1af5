"""`cell serve`. These names are for packages that add routes, as docs/reference/server.md says. They need no extra."""

from cell.server.api import Api, Call, Signed
from cell.server.fields import ABSENT, Field, read_body

__all__ = ["ABSENT", "Api", "Call", "Field", "Signed", "read_body"]
