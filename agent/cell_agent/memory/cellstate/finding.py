"""The client's searches, and the context that it asks the server to assemble."""

from itertools import islice

import cell
from cell_agent.briefs.tokens import estimate_tokens
from cell_agent.memory.cellstate.session import Session
from cell_agent.memory.cellstate.shapes import Json, NotSupported, show
from cell_agent.memory.selection import KINDS

CANDIDATES = 20  # So many notes, and so many artifacts, are tried for a context.


def search(
    session: Session, kinds: list[str], query: str, limit: int, min_score: float = 0, trajectory_id: str | None = None
) -> list[Json]:
    """The client takes a score to be from 0 to 1, so each is given as a share of the best."""
    if not {*KINDS}.issuperset(kinds):
        raise NotSupported("searching for those `entity_types` is not supported by cell; give Note, Artifact or Turn")
    if query == "" and kinds == ["note"] and trajectory_id is None:  # This is how SimpleMemory asks for all it has.
        return [_result("note", show("note", note), 1.0) for note in islice(session.rows("note"), limit)]
    found = session.memory.search(query, limit, kinds=kinds, trajectory_id=trajectory_id, **session.owner._asdict())
    shares = ((row, row["score"] / found[0]["score"]) for row in found)
    return [_result(row["kind"], session.show(row["kind"], row), share) for row, share in shares if share >= min_score]


def _result(kind: str, shown: Json, score: float) -> Json:
    """Some parts of the client read the row under its kind, and others read fields beside the score."""
    return shown | {
        "id": shown[f"{kind}_id"],
        "entity_type": kind.capitalize(),
        "name": shown.get("name", shown.get("title", "")),
        "snippet": shown["content"],
        "score": score,
        kind: shown,
    }


class Budget:
    def __init__(self, tokens: int) -> None:
        self.left, self.is_exceeded = tokens, False

    def take(self, text: str) -> bool:
        cost = estimate_tokens(text + "\n\n") if text else 0
        if cost > self.left:
            self.is_exceeded = True
            return False
        self.left -= cost
        return True


def assemble(
    session: Session, trajectory_id: str, scope_id: str, user_input: str | None, max_tokens: int | None
) -> Json:
    """The bootstrap tier, and then what fits of the latest turns, the hot tier, the notes and the artifacts."""
    scope = session.get("scope", scope_id)
    if scope["trajectory_id"] != trajectory_id:
        raise cell.Invalid("the scope is of another trajectory; give one of this `trajectory_id`")
    most = max_tokens or scope["token_budget"]
    budget, bootstrap = Budget(most), session.memory.bootstrap()
    if not budget.take(bootstrap):
        raise cell.Limit("the bootstrap tier alone passes `max_tokens`, and a policy must not be cut short; give more")
    turns: list[Json] = []
    for turn in reversed(session.turns(scope_id)):
        if not budget.take(_said(turn)):
            break
        turns.append(turn)
    turns.reverse()
    hot = session.memory.hot(**session.owner._asdict())
    hot = hot if budget.take(hot) else ""
    notes = [found["note"] for found in search(session, ["note"], user_input or "", CANDIDATES)]
    if user_input:
        artifacts = [
            found["artifact"] for found in search(session, ["artifact"], user_input, CANDIDATES, 0, trajectory_id)
        ]
    else:
        artifacts = [show("artifact", row) for row in session.rows("artifact", trajectory_id=trajectory_id)][
            -CANDIDATES:
        ]
    notes = [note for note in notes if budget.take(note["content"])]
    artifacts = [artifact for artifact in artifacts if budget.take(artifact["content"])]
    parts = [bootstrap, hot, *(row["content"] for row in notes + artifacts), *map(_said, turns)]
    return {
        "context": "\n\n".join(filter(None, parts)),
        "token_count": most - budget.left,
        "max_tokens": most,
        "truncated": budget.is_exceeded,
        "notes": notes,
        "artifacts": artifacts,
        "turns": turns,
    }


def _said(turn: Json) -> str:
    return f"{turn['role']}: {turn['content']}"
