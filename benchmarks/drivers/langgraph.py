"""LangGraph with its SQLite saver and synchronous durability. A counter is a thread, and an effect a task."""

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import task
from langgraph.graph import START, StateGraph

from harness import Job

os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")  # traces would leave the machine


class State(TypedDict):
    by_effect: bool
    total: Annotated[int, operator.add]


@task
def one() -> int:
    return 1


def step(state: State) -> dict[str, int]:
    return {"total": one().result() if state["by_effect"] else 1}


def thread(name: str) -> Any:
    return {"configurable": {"thread_id": name}}


class Client:
    def __init__(self, saver: SqliteSaver) -> None:
        self.graph = StateGraph(State).add_node(step).add_edge(START, "step").compile(checkpointer=saver)

    def add(self, name: str, by_effect: bool = False) -> Any:
        return self.graph.invoke({"by_effect": by_effect}, thread(name), durability="sync")["total"]

    def add_by_effect(self, name: str) -> Any:
        return self.add(name, True)

    def read(self, name: str) -> Any:
        return self.graph.get_state(thread(name)).values["total"]


@contextmanager
def open_client(job: Job) -> Iterator[Client]:
    with SqliteSaver.from_conn_string(f"{job.directory}/checkpoints.db") as saver:
        yield Client(saver)
