"""Compaction by the agent's own model."""

import os
from collections.abc import Iterator
from contextlib import closing

import cell
from cell_agent.briefs import Brief, BriefBuilder, SystemPrompt, TokenBudget, UserMessage
from cell_agent.memory import Summariser
from cell_agent.models import choose
from cell_agent.models.calling import Caller
from cell_agent.models.settings import VARIABLES
from cell_agent.states import States

SHORTEST_PART = 200
INSTRUCTION = "Summarise this conversation in a few sentences. Keep its decisions, lessons, names and figures."


def model_summariser(node: cell.Node, agent_id: str | None = None) -> Summariser | None:
    """None if neither the environment nor the deployed pack names a model."""
    pack = States(node, agent_id).pack()
    if not (os.environ.get(VARIABLES["name"]) or pack.model.get("name")):
        return None
    model, secrets = choose(pack.model, {}), pack.guard()
    budget = TokenBudget(pack.budgets.prompt, pack.budgets.answer)
    builder = BriefBuilder().source(SystemPrompt(INSTRUCTION)).source(UserMessage()).budget(budget)

    def summarise(transcript: str) -> str:
        with closing(Caller(model, secrets)) as caller:
            try:
                answers = [caller(brief) for brief in _parts(builder, secrets.scrub(transcript))]
            except cell.Retry as error:  # A compaction is simply made again later.
                raise cell.Failed(str(error)) from None
        if any(answer["cut_off"] for answer in answers):
            raise cell.Limit("the summary was cut off; raise `budgets.answer` in the pack")
        return "\n".join(secrets.scrub(answer["text"]) for answer in answers)

    return summarise


def _parts(builder: BriefBuilder, text: str) -> Iterator[Brief]:
    """A conversation that is too long for one prompt is halved, between turns if it can be."""
    try:
        brief = builder.build(text)
    except cell.Limit:
        if len(text) < SHORTEST_PART:
            raise
        middle = text.rfind("\n", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
        yield from _parts(builder, text[:middle])
        yield from _parts(builder, text[middle:])
    else:
        yield brief
