"""The rules of a pack's [policy] table."""

import glob
import os
from fnmatch import fnmatchcase
from ipaddress import ip_network
from typing import Any, Literal, NamedTuple

import cell
from cell_agent.policy import hosts, places
from cell_agent.policy.hosts import Address, Host, Network
from cell_agent.policy.places import Place
from cell_agent.policy.schemas import TEXT, record

Verdict = Literal["allow", "deny", "ask"]
STRICTEST_FIRST: tuple[Verdict, ...] = ("deny", "ask", "allow")
MEMORY_TABLES = ("agents", "deployments", "trajectories", "scopes", "turns", "artifacts", "notes", "bootstrap")
CLASSES = ("read_only", "writes_files", "network", "exec", "money", "admin")


def _one_or_more(item: dict[str, Any]) -> dict[str, Any]:
    return {"if": {"type": "array"}, "then": {"items": item, "minItems": 1}, "else": item}


CONDITIONS: dict[str, Any] = {
    "tool": TEXT,
    "class": {"enum": [*CLASSES]},
    "path": TEXT,
    "domain": TEXT,
    "address": TEXT,
}
RULE = record({}, name=TEXT, **{key: _one_or_more(item) for key, item in CONDITIONS.items()})
TABLE = record(
    {},
    otherwise={"enum": ["ask", "deny"]},
    writable={"type": "array", "items": {"enum": [*MEMORY_TABLES]}},
    **{verdict: {"type": "array", "items": RULE} for verdict in STRICTEST_FIRST},
)


class Request(NamedTuple):
    """One thing that a call would touch."""

    tool: str
    kind: str
    place: Place | None = None
    host: Host | None = None


class Rule(NamedTuple):
    """It fits a request if each condition that it has does. A condition fits if any of its values does."""

    name: str
    verdict: Verdict
    tools: list[str]
    classes: list[str]
    paths: list[str]
    domains: list[str]
    networks: list[Network]

    @classmethod
    def of(cls, verdict: Verdict, number: int, table: dict[str, Any]) -> "Rule":
        name = table.get("name", f"policy.{verdict}[{number}]")
        if not table.keys() & CONDITIONS:
            raise cell.Invalid(f'the rule {name} has no condition; write tool = "*" to mean every call')
        given = {key: [value] if isinstance(value, str) else value for key, value in table.items()}
        try:
            paths = [_path(path) for path in given.get("path", ())]
            domains = [_domain(domain) for domain in given.get("domain", ())]
            networks = [ip_network(address) for address in given.get("address", ())]
        except ValueError as error:
            raise cell.Invalid(f"the rule {name}: {error}") from None
        return cls(name, verdict, given.get("tool", []), given.get("class", []), paths, domains, networks)

    def fits(self, request: Request) -> bool:
        tool, kind, place, host = request
        # An edit is a write, so it must be no way around a rule on `write_file`.
        names = (tool, "write_file") if tool == "edit_file" else (tool,)
        return bool(
            (not self.tools or any(fnmatchcase(name, pattern) for name in names for pattern in self.tools))
            and (not self.classes or kind in self.classes)
            and (not self.paths or (place and any(self._covers(pattern, place) for pattern in self.paths)))
            and (not self.domains or (host and any(fnmatchcase(host.name, pattern) for pattern in self.domains)))
            and (not self.networks or (host and self._reaches(host)))
        )

    def names(self, address: Address) -> bool:
        """Return whether the rule spells this address out. A domain that merely resolves to it does not."""
        return any(address in network for network in self.networks) or any(
            address in hosts.spelled_out(domain) for domain in self.domains if "*" not in domain
        )

    def conditions(self) -> str:
        values = (self.tools, self.classes, self.paths, self.domains, [*map(str, self.networks)])
        return ", ".join(f"{key} {' or '.join(some)}" for key, some in zip(CONDITIONS, values, strict=True) if some)

    def _reaches(self, host: Host) -> bool:
        # Before the look-up, a rule that also names the domain lets it go ahead. The rule is tried again afterwards.
        if not host.addresses:
            return bool(self.domains) and self.verdict != "deny"
        return (all if self.verdict == "allow" else any)(map(self.names, host.addresses))

    def _covers(self, pattern: str, place: Place) -> bool:
        """A rule that restricts also fits by way of a link, on either side. One that permits does not."""
        if not (os.path.isabs(pattern) or place.inside or self.verdict == "deny"):
            return False
        if self.verdict == "allow":
            return places.matches(pattern, place.real.as_posix() if os.path.isabs(pattern) else place.name)
        written = os.path.join(glob.escape(str(place.workspace)), pattern)
        pairs = ((places.resolved(pattern, place.workspace), place.real), (written, os.path.normpath(place.spelled)))
        # Some file systems ignore case, so a restriction does too.
        return any(places.matches(one.casefold(), str(path).casefold()) for one, path in pairs)


def _path(pattern: str) -> str:
    if ".." in pattern.split("/"):
        raise ValueError(f"the path {pattern!r} has `..`; name a place outside the workspace by its absolute path")
    return os.path.expanduser(pattern)


def _domain(pattern: str) -> str:
    if not hosts.spelled_out(pattern) and set(pattern) & set("/:@ "):
        raise ValueError(f"{pattern!r} is not a domain; write it as example.com or *.example.com, with no port")
    return hosts.canonical(pattern)
