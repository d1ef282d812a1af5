"""A run's history as an audit: what was asked and said, each call with its rule, and who approved or denied it."""

from collections.abc import Iterator, Mapping
from typing import Any

import cell
from cell_agent.tools import conversing

Entry = dict[str, Any]

PAGE = 256
TOOL_ACTS = ("look", "act", "ask")
TROUBLE = {"failure": "failed", "deferral": "retry", "doubt": "unknown"}


def read_log(handle: cell.Handle, after: int | None = None) -> list[Entry]:
    """Return the entries of the commits after the index `after`. Each has its commit's `index` and `at`."""
    reader, entries = _Reader(handle), []
    while True:
        page = handle.history(after, PAGE)
        for commit in page.history:
            for record in commit.records:
                entries += [{"index": commit.index, "at": commit.at, **entry} for entry in reader.entries(record)]
        if (after := page.next) is None:
            return entries


class _Reader:
    def __init__(self, handle: cell.Handle) -> None:
        self._handle = handle
        self._operations: dict[str, Mapping[str, Any]] = {}

    def entries(self, record: Mapping[str, Any]) -> Iterator[Entry]:
        kind = record["kind"]
        if kind == "event":
            task = self._noun(record, "value")
            yield {"kind": "task", "by": record["origin"], "text": task.get("task") if isinstance(task, dict) else task}
        elif kind == "operation":
            self._operations[record["id"]] = record
            if record["act"].startswith("stall_"):
                yield {"kind": "stalled", "reason": self._noun(record, "arguments")}
        elif kind in ("approval", "outcome", *TROUBLE) and record.get("operation"):
            yield from self._about_operation(record)
        elif kind in ("fault", "cancel", "grant", "revoke"):
            yield {"kind": kind, **{name: record[name] for name in ("reason", "act") if record.get(name)}}

    def _about_operation(self, record: Mapping[str, Any]) -> Iterator[Entry]:
        kind, operation_id = record["kind"], record["operation"]
        operation = self._operations.get(operation_id) or self._handle.show(operation_id)
        act = operation["act"].rpartition("_")[0]
        asked = self._noun(operation, "arguments") if act in ("judge", *TOOL_ACTS) else None
        asked = asked if isinstance(asked, dict) else {}
        subject = {"tool": asked["tool"]} if "tool" in asked else {"act": act or operation["act"]}
        if kind == "approval":
            yield {"kind": "approved", **subject, "by": record["by"]}
        elif kind == "failure" and act in ("ask", "stall") and not record["attempt"]:
            yield {"kind": "denied", **subject, "reason": record["reason"]}
        elif kind in TROUBLE:
            yield {"kind": TROUBLE[kind], **subject, "reason": record["reason"]}
        elif act in TOOL_ACTS and asked.get("tool") not in conversing.NAMES:  # The loop gives those their results.
            yield {"kind": "result", **subject, "text": self._noun(record, "value")}
        elif act == "learn" and record.get("value"):
            yield {"kind": "learned", "note": record["value"]}
        elif act in ("judge", "model", "summarise") and isinstance(value := self._noun(record, "value"), dict):
            if act == "judge":
                ruling = {name: value.get(name) for name in ("verdict", "rule", "reason", "diff")}
                yield {"kind": "call", **subject, "arguments": asked.get("arguments"), **ruling}
            elif act == "model":
                kind = "interrupted" if value.get("interrupted") else "model"
                yield {"kind": kind, **{name: value.get(name) for name in ("model", "tokens", "text")}}
            elif value.get("count"):
                yield {"kind": "summary", "tokens": value.get("tokens"), "text": value.get("summary")}

    def _noun(self, record: Mapping[str, Any], name: str) -> Any:
        """A page of history leaves large values out."""
        return self._handle.show(record["id"])[name] if record.get(f"large_{name}") else record.get(name)
