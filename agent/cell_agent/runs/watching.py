"""How whoever drives a run follows it, and steps in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import cell

INTERRUPTION = "the person interrupted the turn"

# It is given a kind of news, such as "tool", and the words to show.
Report = Callable[[str, str], None]
# It is given the cell and the operation that needs a person. It returns False to leave the run waiting.
Attend = Callable[[cell.Handle, Mapping[str, Any]], bool]


@dataclass(frozen=True)
class Watcher:
    report: Report = lambda kind, words: None
    attend: Attend = lambda handle, operation: False
    stream: Callable[[str], None] | None = None  # It is given the model's text as that arrives.
    interrupt: Event = field(default_factory=Event)  # Once it is set, a session's turn ends with what it has.
    leave: Event | None = None  # Once it is set, the run is left as it stands, for another process.
