"""Compaction by the agent's own model."""

import os
from contextlib import closing

import cell
from cell_agent.briefs import BriefBuilder, SystemPrompt, TokenBudget, UserMessage
from cell_agent.memory import Summariser
from cell_agent.models import choose
from cell_agent.models.calling import Caller
from cell_agent.models.settings import VARIABLES
from cell_agent.workspace import current_pack

INSTRUCTION = "Summarise this conversation in a few sentences. Keep its decisions, lessons, names and figures."


def model_summariser(node: cell.Node) -> Summariser | None:
    """None if neither the environment nor the deployed pack names a model."""
    pack = current_pack(node)
    if not (os.environ.get(VARIABLES["name"]) or pack.model.get("name")):
        return None
    model, secrets = choose(pack.model, {}), pack.guard()
    budget = TokenBudget(pack.budgets.prompt, pack.budgets.answer)
    builder = BriefBuilder().source(SystemPrompt(INSTRUCTION)).source(UserMessage()).budget(budget)

    def summarise(transcript: str) -> str:
        with closing(Caller(model, secrets)) as caller:
            return str(secrets.scrub(caller(builder.build(secrets.scrub(transcript)))["text"]))

    return summarise
