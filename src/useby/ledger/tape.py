"""The calls of one attempt, ready to be matched: repeated ones in order, the rest by content."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import Any

from useby.core.errors import did_you_mean
from useby.core.ext import diff
from useby.core.ledger import Step
from useby.ledger.capture import CallKey, key_of, shown
from useby.ledger.compare import brief_call, differences
from useby.ledger.matching import Matcher

CALL_KINDS = ("tool", "answer", "model", "action")
StepId = tuple[int, int]  # its opening, and its number within that
_MOST_COMPARED = 500


def id_of(step: Step) -> StepId:
    """What names a step's call within its run."""
    return step.opening, step.number


def parent_of(step: Step) -> StepId | None:
    """The id of the call that it was made inside, if any."""
    return (step.opening, step.parent) if step.parent else None


def calls_in(steps: Iterable[Step]) -> dict[StepId, Step]:
    """In the order that they began. A call that outlived its block has two steps, and the later one stands."""
    latest = {id_of(step): step for step in steps if step.kind in CALL_KINDS}
    return {id: latest[id] for id in sorted(latest)}


def ancestors(step: Step, calls: dict[StepId, Step]) -> Iterator[Step]:
    """The calls that it was made inside, innermost first."""
    while step.parent < step.number and (parent := calls.get((step.opening, step.parent))) is not None:
        step = parent
        yield step


class Tape(Matcher):
    """Hands out each recorded call once. Threads may share it."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.calls = calls_in(steps)
        super().__init__(self.calls.values())
        self._by_place: dict[tuple[CallKey, StepId | None], deque[Step]] = defaultdict(deque)
        self._anywhere: dict[CallKey, deque[Step]] = {}
        self._last_in: dict[tuple[CallKey, StepId | None], Step] = {}
        self._children: dict[StepId | None, list[StepId]] = defaultdict(list)
        self._used: set[StepId] = set()
        self._lock = threading.Lock()
        for id, step in self.calls.items():
            parent = parent_of(step)
            self._children[parent].append(id)
            if step.role != "recheck":
                self._by_place[key_of(step), parent].append(step)

    def take(self, key: CallKey, parent: StepId | None, *, may_repeat: bool = False) -> Step | None:
        """The next step of this call: from inside the same caller if there is one, or else from anywhere.

        With `may_repeat`, a call that is made more often than it was recorded gets its last step again.
        """
        with self._lock:
            place = (key, parent)
            if (step := self._next(self._by_place.get(place))) is not None:
                self._last_in[key_of(step), parent] = step  # the live call's key holds its whole request
            elif may_repeat and place in self._last_in:
                return self._last_in[place]
            elif (recorded := self.by_name.get(key.name, {}).get(key)) is None:
                return None
            else:
                if key not in self._anywhere:
                    self._anywhere[key_of(recorded[0])] = deque(each for each in recorded if each.role != "recheck")
                if (step := self._next(self._anywhere[key])) is None:
                    return recorded[-1] if may_repeat else None
                if may_repeat and parent is not None:  # borrowed: its own caller still gets it
                    return step
            self._used.add(id_of(step))
            return step

    def skip_inside(self, step: Step) -> None:
        """Its body will not run, so the calls that the body made must not answer later ones."""
        with self._lock:
            inside = list(self._children.get(id_of(step), ()))
            for id in inside:
                if id not in self._used:
                    self._used.add(id)
                    inside += self._children.get(id, ())

    def unused(self) -> list[Step]:
        """The outermost calls that nothing has asked for."""
        outermost = (self.calls[id] for id in self._children.get(None, ()) if id not in self._used)
        return [step for step in outermost if step.role == "call"]

    def why_not(self, key: CallKey) -> str:
        """The nearest recorded call, and what differs. It shows nothing of another tenant's or principal's."""
        recorded = self.by_name.get(key.name, {})
        if key in recorded:
            times = sum(step.role != "recheck" for step in recorded[key])
            how_often = "once" if times == 1 else f"{times} times"
            return f"It was recorded {how_often}, and this is one call more."
        alike = [other for other in recorded if other.arguments == key.arguments]
        if any(other.owner == key.owner for other in alike):
            return "It was recorded under another sample."
        if alike:
            return "It was recorded under another tenant or principal."
        visible = [other for other in recorded if other.owner == key.owner and other.arguments]
        if not visible:
            names = [name for name, keys in self.by_name.items() if any(each.owner == key.owner for each in keys)]
            if not names:
                return "It has no calls under this tenant and principal."
            return f"It has no call to {key.name}. {did_you_mean(key.name, names)}"
        visible.sort(key=lambda other: id_of(recorded[other][-1]) in self._used)  # the unused ones first
        now = shown(key.arguments)
        candidates = (shown(other.arguments) for other in visible[:_MOST_COMPARED])
        then = min(candidates, key=lambda old: _distance(old, now))
        return f"The nearest recorded call is {brief_call(key.name, then)}: {differences(then, now)}."

    def _choose(self, keys: list[CallKey]) -> CallKey:
        """The one whose next step was recorded first."""
        steps = (step for key in keys for step in self.by_name[key.name][key] if id_of(step) not in self._used)
        first = min(steps, key=id_of, default=None)
        return keys[-1] if first is None else key_of(first)

    def _next(self, queue: deque[Step] | None) -> Step | None:
        while queue and id_of(queue[0]) in self._used:
            queue.popleft()
        return queue[0] if queue else None


def _distance(then: Any, now: Any) -> tuple[int, float]:
    """How many places differ and, to break a tie, how unlike the first of them is."""
    found = list(diff.differences(then, now))
    if not found:
        return 0, 0.0
    likeness = SequenceMatcher(None, str(found[0].then)[:200], str(found[0].now)[:200]).ratio()
    return len(found), -likeness
