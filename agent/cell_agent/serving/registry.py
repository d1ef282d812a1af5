"""The services of this process's server. Every server loads this module, so it imports nothing that is slow."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cell_agent.serving.service import Service

SERVICES: "dict[str, Service]" = {}  # These are by tenant.


def start_service(store: str | None, tenant: str, role: str, workspace: Path) -> None:
    from cell_agent.serving.service import Service

    SERVICES[tenant] = Service(store, tenant, role, workspace)


def stop_services() -> None:
    for service in SERVICES.values():
        service.leave.set()
    while SERVICES:
        SERVICES.popitem()[1].close()
