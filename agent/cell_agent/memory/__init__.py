"""Long-term memory in which every change is a commit. docs/guides/memory.md is the manual."""

from cell_agent.memory.compaction import Summariser
from cell_agent.memory.embeddings import Embedder, load_embedder
from cell_agent.memory.memory import Memory
from cell_agent.memory.tiers import Caps

__all__ = ["Caps", "Embedder", "Memory", "Summariser", "load_embedder"]
