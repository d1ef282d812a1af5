"""The adapters of one run. Whatever they give or raise is scrubbed here, on its one way into history."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import cell
from cell_agent.models.calling import Caller
from cell_agent.packs import ACTS, Pack
from cell_agent.runs.briefing import brief_for, read_brief
from cell_agent.runs.remembering import WorkspaceMemory
from cell_agent.secrets import Secrets
from cell_agent.tools import Toolbox

# Given a kind of news and its words.
Report = Callable[[str, str], None]

NEVER_REPEATED = ("act", "ask")


def spent_budget(value: Any) -> str | None:
    """Return the name of the budget that a stall's reason or a run's result says is spent, if it does."""
    return value.get("spent") if isinstance(value, dict) else None


@dataclass
class Acts:
    pack: Pack
    toolbox: Toolbox
    memory: WorkspaceMemory
    caller: Caller
    secrets: Secrets
    report: Report

    def adapters(self, mark: str) -> list[cell.Adapter]:
        return [
            cell.adapter(
                f"{act}_{mark}",
                idempotent=act not in NEVER_REPEATED,
                attempts=5,
                backoff=0.2 if act == "model" else 0.02,
            )(self._scrubbed(getattr(self, act)))
            for act in ACTS
        ]

    def _scrubbed(self, serve: Callable[[cell.Effect], Any]) -> Callable[[cell.Effect], Any]:
        def scrubbed(effect: cell.Effect) -> Any:
            try:
                return self.secrets.scrub(serve(effect))
            except (cell.Failed, cell.Invalid, cell.Limit) as error:
                definite, reason = True, str(error)
            except Exception as error:
                definite = False
                reason = str(error) if isinstance(error, cell.Unsure) else f"{type(error).__name__}: {error}"
            reason = self.secrets.scrub(reason)
            self.report("failed" if definite else "unsure", reason)
            raise (cell.Failed if definite else cell.Unsure)(reason)

        return scrubbed

    def brief(self, effect: cell.Effect) -> Any:
        asked = effect.arguments
        brief = brief_for(self.pack, self.toolbox, self.memory, asked["task"], asked["messages"])
        for failure in brief["receipt"]["failures"]:
            self.report("failed", self.secrets.scrub(f"going on without {failure['source']}: {failure['error']}"))
        return brief

    def model(self, effect: cell.Effect) -> Any:
        brief, replays = read_brief(effect.arguments)
        self.report("model", f"{brief.receipt.tokens:,} tokens at most")
        said = self.caller(brief, replays)
        if said["calls"] and said["text"].strip():
            self.report("says", self.secrets.scrub(said["text"]))
        return said

    def judge(self, effect: cell.Effect) -> Any:
        name = effect.arguments["tool"]
        decision = self.toolbox.decide(name, effect.arguments["arguments"])
        if decision.verdict == "deny":
            self.report("refused", f"{decision.reason} ({decision.rule})")
        return {**decision._asdict(), "class": self._class_of(name)}

    def look(self, effect: cell.Effect) -> Any:
        if self._class_of(effect.arguments["tool"]) != "read_only":
            raise cell.Failed("`look` may be run again after a kill, so it takes only read-only tools; use `act`")
        return self.act(effect)

    def act(self, effect: cell.Effect, approved: bool = False) -> Any:
        name, arguments = effect.arguments["tool"], effect.arguments["arguments"]
        self.report("tool", f"{name} {json.dumps(arguments, ensure_ascii=False)}")
        return self.toolbox.run(name, arguments, approved, effect.operation)

    def ask(self, effect: cell.Effect) -> Any:
        """The core offers this act only once a person has approved it, which may have been days ago."""
        asked = effect.arguments
        now = self.secrets.scrub(self.toolbox.decide(asked["tool"], asked["arguments"])._asdict())
        if now["verdict"] == "ask" and "rule" in asked and asked.get("reason") != now["reason"]:
            raise cell.Failed(f"the call now leads elsewhere than when it was approved, so ask again: {now['reason']}")
        return self.act(effect, approved=True)

    def stall(self, effect: cell.Effect) -> Any:
        """Its approval is the word to try again. A run that had spent a budget is told what they are now."""
        return asdict(self.pack.budgets) if spent_budget(effect.arguments) else None

    def learn(self, effect: cell.Effect) -> Any:
        """Learning is judged as a call of `remember` is. An answer does not wait for approval, so `ask` is a no."""
        decision = self.toolbox.decide("remember", {"content": "the task and its answer"})
        if decision.verdict != "allow":
            self.report("note", f"the answer is not remembered ({decision.rule})")
            return None
        return self.memory.learn(effect, self.secrets)

    def _class_of(self, name: str) -> str | None:
        return next((tool["class"] for tool in self.toolbox.catalogue() if tool["name"] == name), None)
