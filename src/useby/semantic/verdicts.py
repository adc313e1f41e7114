"""Keeps a judge's verdicts in the store, so that no process pays twice for one pair of questions.

A verdict is about two texts and not about any answer, so it outlives entries. It is shared only by those who share
the entries: a judge runs in its caller's scope, and to find a verdict is to learn that someone has asked that question.
"""

from useby.core.ext import Call, codec, tenant_prefix
from useby.semantic.judge import Ruling
from useby.semantic.learning import KEPT_SECONDS

_MOST_RULINGS = 64  # for one question. The oldest go first


class Verdicts:
    """What one judge has said of one question. They are one note, so that one read fetches them all."""

    def __init__(self, call: Call, judge: str, question: str) -> None:
        self._notes = call.engine.notes(f"{tenant_prefix(call.key_scope.tenant)}verdicts:{judge}", dict[str, Ruling])
        self._key = codec.digest(call.key_scope.owner + codec.canonical(question))
        self._rulings: dict[str, Ruling] = {}

    def read(self) -> None:
        """Take in those that the store has."""
        self._rulings = (self._notes.get(self._key) or {}) | self._rulings

    def on(self, stored_question: str) -> Ruling | None:
        """None if the judge has not been asked about that one."""
        return self._rulings.get(_digest(stored_question))

    def add(self, rulings: dict[str, Ruling]) -> None:
        """Keep these, which are by stored question."""
        self._rulings = self._rulings | {_digest(question): ruling for question, ruling in rulings.items()}
        self._notes.put(self._key, dict(list(self._rulings.items())[-_MOST_RULINGS:]), KEPT_SECONDS)


def _digest(question: str) -> str:
    return codec.digest(codec.canonical(question))
