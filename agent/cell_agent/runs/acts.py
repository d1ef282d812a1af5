"""The adapters of one run. Whatever they give or raise is scrubbed here, on its one way into history."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import cell
from cell_agent.packs import ACTS, Pack
from cell_agent.policy import Decision
from cell_agent.runs.briefing import CUT, brief_for, read_brief
from cell_agent.runs.remembering import WorkspaceMemory
from cell_agent.runs.summaries import count_oldest, summary_brief
from cell_agent.runs.watching import INTERRUPTION, Watcher
from cell_agent.secrets import Secrets
from cell_agent.tools import Toolbox
from cell_agent.tools.conversing import is_offered

if TYPE_CHECKING:
    from cell_agent.models.calling import Caller

NEVER_REPEATED = ("act", "ask")
MODEL_ACTS = ("model", "summarise")
INTERRUPTED = Decision("deny", "call:interrupted", INTERRUPTION)
LOCAL_ATTEMPTS = 5  # An act that costs nothing, such as reading a file, may be cut off this many times.
LOCAL_BACKOFF_SECONDS = 0.02


def spent_budget(value: Any) -> str | None:
    """Return the name of the budget that a stall's reason or a run's result says is spent, if it does."""
    return value.get("spent") if isinstance(value, dict) else None


@dataclass
class Acts:
    """What each act of the loop does under one pack. An act is served by the method of its name."""

    pack: Pack
    toolbox: Toolbox
    memory: WorkspaceMemory
    caller: "Caller"
    secrets: Secrets
    watcher: Watcher

    def serve(self, act: str, effect: cell.Effect) -> Any:
        refusal: Exception
        try:
            return self.secrets.scrub(getattr(self, act)(effect))
        except cell.Retry as error:
            kind, refusal = "failed", cell.Retry(self.secrets.scrub(str(error)), error.after)
        except (cell.Failed, cell.Invalid, cell.Limit) as error:
            kind, refusal = "failed", cell.Failed(self.secrets.scrub(str(error)))
        except Exception as error:
            reason = str(error) if isinstance(error, cell.Unsure) else f"{type(error).__name__}: {error}"
            kind, refusal = "unsure", cell.Unsure(self.secrets.scrub(reason))
        self.report(kind, str(refusal))
        raise refusal  # It is raised out here so that it does not carry the error that was not scrubbed.

    def report(self, kind: str, words: str) -> None:
        self.watcher.report(kind, self.secrets.scrub(words))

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
        name, arguments = asked["tool"], asked["arguments"]
        now = self.secrets.scrub(self.toolbox.decide(name, arguments)._asdict())
        if now["verdict"] == "ask" and "rule" in asked:
            if asked.get("reason") != now["reason"]:
                raise cell.Failed(f"the call leads elsewhere than when it was approved, so ask again: {now['reason']}")
            if asked.get("diff") not in (None, self.secrets.scrub(self.toolbox.preview(name, arguments))):
                raise cell.Failed("the file has changed since its diff was shown, so read it and ask again")
        return self.act(effect, approved=True)

    def stall(self, effect: cell.Effect) -> Any:
        """Its approval is the word to try again. A run that had spent a budget is told what they are now."""
        return asdict(self.pack.budgets) if spent_budget(effect.arguments) else None

    def learn(self, effect: cell.Effect) -> Any:
        """Learning is judged as a call of `remember` is. An answer does not wait for approval, so `ask` is a no."""
        self.watcher.interrupt.clear()  # It came too late for this turn, and is not meant for the next.
        decision = self.toolbox.decide("remember", {"content": "the task and its answer"})
        if decision.verdict != "allow":
            self.report("note", f"the answer is not remembered ({decision.rule})")
            return None
        return self.memory.learn(effect, self.secrets)

    def _class_of(self, name: str) -> str | None:
        return next((tool["class"] for tool in self.toolbox.catalogue() if tool["name"] == name), None)


class Adapters:
    """A run's adapters. Each act is served under the pack that `read_pack` gives at that moment.

    So a deploy reaches a session even while one process drives it through many turns, or waits for an approval.
    """

    def __init__(
        self, read_pack: Callable[[], Pack], open_acts: Callable[[Pack], AbstractContextManager[Acts]]
    ) -> None:
        self._read_pack, self._open_acts = read_pack, open_acts
        self._resources = ExitStack()
        self._acts: Acts | None = None

    def start(self, mark: str) -> list[cell.Adapter]:
        """Start the pack's tools, and return an adapter for each act."""
        budgets = self._current().pack.budgets
        return [
            cell.adapter(
                f"{act}_{mark}",
                idempotent=act not in NEVER_REPEATED,
                attempts=budgets.retries + 1 if act in MODEL_ACTS else LOCAL_ATTEMPTS,
                backoff=budgets.backoff_ms / 1000 if act in MODEL_ACTS else LOCAL_BACKOFF_SECONDS,
            )(partial(self._serve, act))
            for act in ACTS
        ]

    def close(self) -> None:
        self._acts = None
        self._resources.close()

    def _serve(self, act: str, effect: cell.Effect) -> Any:
        try:
            acts = self._current()
        except cell.Error as error:
            raise cell.Failed(f"the deployed pack cannot be used: {error}") from None
        return acts.serve(act, effect)

    def _current(self) -> Acts:
        pack = self._read_pack()
        if self._acts is None or self._acts.pack != pack:
            self.close()
            self._acts = self._resources.enter_context(self._open_acts(pack))
        return self._acts
