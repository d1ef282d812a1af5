"""What a caller is told of a run that has stopped: its answer, what it waits for, or an error."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cell
from cell_agent.runs.acts import MODEL_ACTS, spent_budget
from cell_agent.runs.driving import is_stalled

WAITING_FIELDS = ("status", "lifecycle", "operation", "attempt", "arguments", "next")


@dataclass(frozen=True)
class Answers:
    run: str
    cell_id: str
    session: str | None

    def of(self, view: cell.View) -> dict[str, Any]:
        """Return the object that `cell agent run --json` prints. A run that has stalled or failed raises."""
        if is_stalled(view):
            raise self._stalled(view)
        names = {"run": self.run, "cell": self.cell_id} | ({"session": self.session} if self.session else {})
        return {**(self._result(view.state) if view.status == "idle" else _waiting(view)), **names}

    def ended(self, kind: type[cell.Error], fault: str | None) -> cell.Error:
        message = f"the {'turn' if self.session else 'run'} ended: {fault}"
        return kind(message, run=self.run, cell=self.cell_id, fault=fault)

    def _result(self, state: Any) -> dict[str, Any]:
        result = dict(state) if isinstance(state, dict) else {"answer": state}
        if self.session and result.pop("conversation", None) is None:
            return {"answer": None, "status": "new"}
        if spent_budget(result):
            then = "the turn was given up" if self.session else "the run ended"
            message = f"{then}, having used up a budget. For a new run, raise {_setting(result)}"
            raise cell.Limit(message, **result | {"run": self.run, "cell": self.cell_id, "stalled": False})
        if result.keys() == {"failed", "steps", "tokens"}:
            raise self.ended(cell.Faulted, result["failed"])
        return result | {"status": result.get("status", "done") if self.session else "done"}

    def _stalled(self, view: cell.View) -> cell.Error:
        stall = view.pending[0]
        details = {"run": self.run, "cell": self.cell_id, "operation": stall.operation, "stalled": True}
        opening = ""
        if view.status == "queued":
            details["queued"] = True
            opening = "your message is kept, so do not send it again. It waits behind an earlier turn: "
        if spent_budget(stall.arguments):
            message = f"the run has used up a budget, and is paused. Raise {_setting(stall.arguments)}"
            return cell.Limit(f"{opening}{message}, and then continue the run", **stall.arguments | details)
        message = f"{stall.arguments}. Nothing is lost, and continuing the run tries again"
        return cell.Faulted(opening + message, fault=stall.arguments, **details)


def _waiting(view: cell.View) -> dict[str, Any]:
    answer = {"answer": None, **{name: view[name] for name in WAITING_FIELDS}}
    answer["doubt"] = view.pending[0].doubt if view.pending else None
    if view.status == "queued" and view.pending:  # The task is kept, and an earlier one is in its way.
        answer |= {"status": view.pending[0].status, "queued": True}
    if view.attempt and (view.act or "").rpartition("_")[0] in MODEL_ACTS:
        # Nobody can supply a model's answer.
        answer |= {"arguments": None, "next": f"cell retry {view.cell} {view.operation} {view.attempt}"}
    return answer


def _setting(shortfall: Mapping[str, Any]) -> str:
    setting = f"`budgets.{shortfall['spent']}` in the pack and deploy it"
    return f"{setting} (or give the model's server a larger context)" if shortfall["spent"] == "answer" else setting
