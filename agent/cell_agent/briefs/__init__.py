"""What a model is shown for one turn: gathered from sources, cut to a budget, governed, and accounted for."""

from cell_agent.briefs.brief import Brief, Entry, Failure, Receipt, Redaction
from cell_agent.briefs.builder import BriefBuilder
from cell_agent.briefs.content import Context, Item, Message, Priority, Tool, ToolCall
from cell_agent.briefs.gathering import Source
from cell_agent.briefs.governance import Redact, Reject, Rule
from cell_agent.briefs.renderers import to_anthropic, to_openai, to_text
from cell_agent.briefs.sources import (
    EarlierReceipts,
    History,
    Perception,
    Recall,
    SystemPrompt,
    ToolCatalogue,
    UserMessage,
)
from cell_agent.briefs.tokens import TokenBudget, estimate_tokens

__all__ = [
    "Brief", "BriefBuilder", "Context", "EarlierReceipts", "Entry", "Failure", "History", "Item", "Message",
    "Perception", "Priority", "Recall", "Receipt", "Redact", "Redaction", "Reject", "Rule", "Source", "SystemPrompt",
    "TokenBudget", "Tool", "ToolCall", "ToolCatalogue", "UserMessage", "estimate_tokens", "to_anthropic", "to_openai",
    "to_text",
]  # fmt: skip
