"""Callers that arrive during one round trip to the database share the next."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from cell.stores.group import GroupCommit
from cell.stores.postgres.database import Interrupted
from cell_model.errors import Error

Question = TypeVar("Question")
Answer = TypeVar("Answer")


@dataclass(slots=True, eq=False)
class _Ticket(Generic[Question, Answer]):
    question: Question
    answer: Answer | None = None
    error: Error | None = None
    is_served: bool = False


class Batcher(Generic[Question, Answer]):
    def __init__(
        self, serve: Callable[[list[Question]], list[Answer]], batch_size: Callable[[list[Question]], int] = len
    ) -> None:
        """`serve` answers questions in order. `batch_size` says how many of the first that wait can go together."""
        self._serve = serve
        self._batch_size = batch_size
        self._lock = threading.Lock()
        self._waiting: list[_Ticket[Question, Answer]] = []
        self._group = GroupCommit(self._serve_batch)

    def ask(self, question: Question) -> Answer:
        ticket: _Ticket[Question, Answer] = _Ticket(question)
        with self._lock:
            self._waiting.append(ticket)
        try:
            while not ticket.is_served:
                self._group.join()
        except BaseException:  # After Ctrl-C, another caller must not send this question later.
            with self._lock:
                self._waiting = [other for other in self._waiting if other is not ticket]
            raise
        if ticket.error:
            raise type(ticket.error)(str(ticket.error))  # Each thread gets an exception of its own to raise.
        return cast(Answer, ticket.answer)

    def _serve_batch(self) -> None:
        batch: list[_Ticket[Question, Answer]] = []
        try:
            with self._lock:
                questions = [ticket.question for ticket in self._waiting]
                size = self._batch_size(questions)
                batch, self._waiting = self._waiting[:size], self._waiting[size:]
            if batch:
                for ticket, answer in zip(batch, self._serve(questions[:size]), strict=True):
                    ticket.answer = answer
        except BaseException as error:
            for ticket in batch:
                ticket.error = error if isinstance(error, Error) else Interrupted("a round trip was interrupted")
            if not isinstance(error, Error):
                raise
        finally:
            for ticket in batch:
                ticket.is_served = True
