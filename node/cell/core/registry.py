"""Commands that reach beyond one cell. Each is imported when it is first used, so a short command stays quick."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from cell.core.request import Progress, Reply, Request
from cell_engine import keys
from cell_model.errors import Invalid

if TYPE_CHECKING:
    from cell.core.core import Core
    from cell_engine.turn import Turn

MODULES = {
    "cell.core.making": ("create", "fork"),
    "cell.core.auditing": ("verify", "rehearse"),
    "cell.core.purging": ("purge",),
    "cell.backup.exporting": ("export",),
    "cell.backup.importing": ("import_bundle",),
    "cell.core.listing": ("cells", "pending", "heads", "tenants"),
    "cell.core.settling": ("settle",),
    "cell.core.tending": ("tend",),
    "cell.core.polling": ("offers", "recall", "renew", "idle", "wait", "watch", "changes"),
    "cell.server.keys": ("create_key", "list_keys", "revoke_key", "find_key", "signing_key"),
    "cell.server.tenants": ("confined", "allow_acts", "withdraw_acts", "list_tenants"),
}


class Call(NamedTuple):
    core: "Core"
    request: Request
    progress: Progress | None
    vet: "Callable[[Turn], None] | None" = None  # set for one who is not the owner: it may refuse a cell that is new

    @property
    def scope(self) -> bytes:
        """What the addresses that it may reach begin with."""
        return b"" if self.request.everyone else keys.space(self.request.tenant)


@cache
def find(command: str) -> Callable[..., Reply]:
    for module, commands in MODULES.items():
        if command in commands:
            return getattr(import_module(module), command)  # type: ignore[no-any-return]
    raise Invalid(f"the process that holds the store has no command {command!r}; it may be an older version of cell")
