"""Who is calling a server, and what each role may do."""

from math import inf
from typing import Literal, NamedTuple, get_args

from cell_engine import checks
from cell_model import digest
from cell_model.errors import Denied, Invalid

Role = Literal["reader", "submitter", "operator", "admin"]  # Each may do all that those before it may.
ROLES: tuple[str, ...] = get_args(Role)
ADMIN_ORIGINS = "admin:"  # A program can keep events from lower roles by looking for this in `~origin`.


class Caller(NamedTuple):
    tenant: str
    role: str
    credential: str  # This names the caller in history and in logs, and is no secret.
    expires: float = inf  # Unix seconds.

    def may(self, role: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def require(self, role: str) -> None:
        if not self.may(role):
            raise Denied(f"this needs the role `{role}`, and the credential has `{self.role}`")

    def require_origin(self, origin: str) -> None:
        if origin.startswith(ADMIN_ORIGINS):
            self.require("admin")

    def person(self, name: str | None) -> str:
        """How history names someone who acts through this credential."""
        return f"{self.credential}/{name}" if name else self.credential

    def worker(self, name: str) -> str:
        """Workers' names are store-wide, so this gives one that no other tenant can come by."""
        return checks.label(f"{self.credential}/{name}#{digest(self.tenant.encode()).hex()[:16]}", "a worker's name")


def check_role(role: str) -> None:
    if role not in ROLES:
        raise Invalid(f"there is no role {role!r}; choose from {', '.join(ROLES)}")
