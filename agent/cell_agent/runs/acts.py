"""The adapters of one run. Whatever they give or raise is scrubbed here, on its one way into history."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import cell
from cell_agent.models.calling import Caller
from cell_agent.packs import ACTS, Pack
from cell_agent.policy import Decision
from cell_agent.runs.briefing import CUT, brief_for, read_brief
from cell_agent.runs.remembering import WorkspaceMemory
from cell_agent.runs.summaries import count_oldest, summary_brief
from cell_agent.runs.watching import Watcher
from cell_agent.secrets import Secrets
from cell_agent.tools import Toolbox
from cell_agent.tools.conversing import is_offered

NEVER_REPEATED = ("act", "ask")
MODEL_ACTS = ("model", "summarise")
INTERRUPTED = Decision("deny", "call:interrupted", "the person interrupted the turn")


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
    watcher: Watcher

    def adapters(self, mark: str) -> list[cell.Adapter]:
        budgets = self.pack.budgets
        return [
            cell.adapter(
                f"{act}_{mark}",
                idempotent=act not in NEVER_REPEATED,
                attempts=budgets.retries + 1 if act in MODEL_ACTS else 5,
                backoff=budgets.backoff_ms / 1000 if act in MODEL_ACTS else 0.02,
            )(self._scrubbed(getattr(self, act)))
            for act in ACTS
        ]

    def report(self, kind: str, words: str) -> None:
        self.watcher.report(kind, self.secrets.scrub(words))

    def _scrubbed(self, serve: Callable[[cell.Effect], Any]) -> Callable[[cell.Effect], Any]:
        def scrubbed(effect: cell.Effect) -> Any:
            refusal: Exception
            try:
                return self.secrets.scrub(serve(effect))
            except cell.Retry as error:
                kind, refusal = "failed", cell.Retry(self.secrets.scrub(str(error)), error.after)
            except (cell.Failed, cell.Invalid, cell.Limit) as error:
                kind, refusal = "failed", cell.Failed(self.secrets.scrub(str(error)))
            except Exception as error:
                reason = str(error) if isinstance(error, cell.Unsure) else f"{type(error).__name__}: {error}"
                kind, refusal = "unsure", cell.Unsure(self.secrets.scrub(reason))
            self.report(kind, str(refusal))
            raise refusal

        return scrubbed

    def brief(self, effect: cell.Effect) -> Any:
        brief = brief_for(self.pack, self.toolbox, self.memory, effect.arguments)
        for failure in brief["receipt"]["failures"]:
            self.report("failed", f"going on without {failure['source']}: {failure['error']}")
        return brief

    def model(self, effect: cell.Effect) -> Any:
        brief, replays = read_brief(effect.arguments)
        self.report("model", f"{brief.receipt.tokens:,} tokens at most")
        said = self.caller(brief, replays, self.watcher.stream, self.watcher.interrupt)
        if said.get("interrupted"):  # The turn ends here, and one that waits behind it must not.
            self.watcher.interrupt.clear()
        if said["calls"] and said["text"].strip() and not self.watcher.stream:
            self.report("says", said["text"])
        return said

    def summarise(self, effect: cell.Effect) -> Any:
        context = effect.arguments
        summary, messages = context.get("summary", ""), [*context.get("earlier", ()), *context["messages"]]
        unchanged = {"summary": summary, "count": 0, "tokens": 0}
        if not (count := count_oldest(messages)):
            return unchanged
        self.report("summary", f"of the oldest {count} messages")
        brief = summary_brief(self.pack.budgets, context["task"], summary, messages[:count])
        said = self.caller(brief, interrupt=self.watcher.interrupt)
        if said.get("interrupted"):
            return unchanged
        if not said["text"].strip():
            raise cell.Retry("the model gave no summary; `budgets.answer` may be too small for it")
        return {"summary": said["text"] + CUT * said["cut_off"], "count": count, "tokens": said["tokens"]}

    def budgets(self, effect: cell.Effect) -> Any:
        return asdict(self.pack.budgets)

    def judge(self, effect: cell.Effect) -> Any:
        name, arguments = effect.arguments["tool"], effect.arguments["arguments"]
        decision = self.toolbox.decide(name, arguments)
        if self.watcher.interrupt.is_set():
            decision = INTERRUPTED
        elif decision.verdict != "deny" and not is_offered(name, effect.arguments.get("scope")):
            decision = Decision("deny", "call:not-offered", f"{name} is not among the tools for this task")
        if decision.verdict == "deny":
            self.report("refused", f"{decision.reason} ({decision.rule})")
        diff = self.toolbox.preview(name, arguments) if decision.verdict == "ask" else None
        return {**decision._asdict(), "class": self._class_of(name), "diff": diff}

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
