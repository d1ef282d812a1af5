"""Policy: whether a tool call is allowed, denied, or put to a person.

The guards speak first, and nothing overrides them. Then the pack's rules: a denial beats a question, and a question
beats a permission, so their order never matters. Then the defaults. A path outside the workspace and a private
address are opened only by a rule that names them, so that a broad rule is never broader than it looks.
"""

import fnmatch
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import cell
from cell_agent.policy.hosts import is_public
from cell_agent.policy.rules import CLASSES, MEMORY_TABLES, STRICTEST_FIRST, TABLE, Request, Rule, Verdict
from cell_agent.policy.schemas import check

__all__ = ["CLASSES", "OUTSIDE", "Decision", "Policy", "Request", "require_writable"]


class Decision(NamedTuple):
    verdict: Verdict
    rule: str
    reason: str


GUARDS = (
    Decision("deny", "guard:protected", "the store and the pack are never read or written"),
    Decision("deny", "guard:secret-file", ".env and its kin, keys and credentials are never read or written"),
    Decision("deny", "guard:hard-link", "a file with several names is never read"),
    Decision("deny", "guard:code", "cell's own installation and .git are never written"),
)
OUTSIDE = Decision("deny", "default:outside-workspace", "a path outside the workspace needs a rule that names it")
PRIVATE = Decision("deny", "default:private-address", "an address that is not public needs a rule that names it")
READ = Decision("allow", "default:read", "reading inside the workspace is allowed")
OTHERWISE = {
    "ask": Decision("ask", "default:ask", "what no rule allows needs a person's approval"),
    "deny": Decision("deny", "default:deny", "what no rule allows is denied"),
}
SAYS = {"allow": "allows", "ask": "asks a person about", "deny": "denies"}


class Policy(NamedTuple):
    rules: tuple[Rule, ...]  # The strictest come first.
    otherwise: Decision

    @classmethod
    def of(cls, table: dict[str, Any]) -> "Policy":
        """Read a pack's [policy] table. The empty table is the default policy."""
        check(TABLE, table, "policy")
        rules = (Rule.of(verdict, *entry) for verdict in STRICTEST_FIRST for entry in enumerate(table.get(verdict, ())))
        return cls(tuple(rules), OTHERWISE[table.get("otherwise", "ask")])

    def judge(self, requests: Iterable[Request]) -> Decision:
        """Judge each thing that a call touches, and return the strictest answer."""
        return min(map(self._judge, requests), key=lambda decision: STRICTEST_FIRST.index(decision.verdict))

    def require_known(self, tools: Collection[str]) -> None:
        """A rule that restricts a misspelled tool would restrict nothing."""
        for rule in self.rules:
            for name in rule.tools if rule.verdict != "allow" else ():
                if "*" not in name and not fnmatch.filter(tools, name):
                    raise cell.Invalid(
                        f"the rule {rule.name} names no tool by {name!r}; the tools are {', '.join(tools)}"
                    )

    def explain(self) -> list[Decision]:
        """Return every rule, in the order in which they are tried."""
        own = [Decision(rule.verdict, rule.name, rule.conditions()) for rule in self.rules]
        return [*GUARDS, *own, OUTSIDE, PRIVATE, READ, self.otherwise]

    def _judge(self, request: Request) -> Decision:
        tool, kind, place, host = request
        subject = f"{tool} ({kind})" + (f" on {target.name}" if (target := place or host) else "")

        def about(decision: Decision) -> Decision:
            return decision._replace(reason=f"{subject}: {decision.reason}")

        if place and place.guard:
            return about(next(guard for guard in GUARDS if guard.rule == place.guard))
        rules = [rule for rule in self.rules if rule.fits(request)]
        if not (rules and rules[0].verdict == "deny"):
            if place and not place.inside and not any(rule.paths for rule in rules):
                return about(OUTSIDE)
            for address in host.addresses if host else ():
                if not is_public(address) and not any(rule.names(address) for rule in rules):
                    return about(PRIVATE._replace(reason=f"{PRIVATE.reason} ({address})"))
        if rules:
            return Decision(rules[0].verdict, rules[0].name, f"the pack {SAYS[rules[0].verdict]} {subject}")
        if kind == "read_only" and not host:
            return about(READ)
        return about(self.otherwise)


def require_writable(policy: dict[str, Any], table: str) -> None:
    """Refuse a write over HTTP to a table of the memory that the pack has closed."""
    if table not in policy.get("writable", MEMORY_TABLES):
        raise cell.Denied(f"the deployed pack's `policy.writable` leaves out {table}; the store's owner can add that")
