"""The ledger's list of one owner's notes and artifacts, which tells a cache what it lacks."""

from collections.abc import Iterator

from cell import Part
from cell_agent.memory.entities import ENTITIES
from cell_agent.memory.ledger import Moment
from cell_agent.memory.owners import Owner
from cell_agent.memory.ranking import key_of

KINDS = ("note", "artifact")
FEWEST_INDEXED = 32  # Fewer rows than this are searched sooner than an index of them is opened.
MOST_UNINDEXED = 256  # So many changes gather before they are worth a write to the cache.

Listing = dict[str, Part]  # For each kind, this has the digest of each of the owner's rows, by its id.


def listing_of(moment: Moment, owner: Owner) -> Listing:
    tables = moment.state["owned"][owner.agent_id or ""]
    return {kind: tables[ENTITIES[kind].table][owner.user_id or ""] for kind in KINDS}


def needs_index(listing: Listing) -> bool:
    return sum(map(len, listing.values())) >= FEWEST_INDEXED


def changed_keys(before: Listing, after: Listing) -> Iterator[str]:
    return (key_of(kind, id) for kind, digests in after.items() for id in digests.changed_since(before[kind]))
