"""What every search for like questions does, whoever decides the match: embed, find neighbours, and obey the bars.

`ruled.py` and `judged.py` each add a way to decide. Whatever fails here, the call goes on as an exact miss.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from useby.core.errors import StoreUnavailable
from useby.core.ext import BLOCKING, NO_TENANT, Call, Entry, Notes, complete, finder, tenant_prefix
from useby.semantic import learning, volatility
from useby.semantic.embedder import Embedder, Vector
from useby.semantic.index import Index, IndexedQuestion, Neighbours
from useby.semantic.learning import CHECKED, Evidence, Features, Learner
from useby.semantic.resources import Resources

# Its notes name the calls that `invalidate` was given, in any tenant.
INVALIDATED_SPACE = NO_TENANT + "unmatched"
ID_LENGTH = 16  # characters of a digest or a key that the index keeps


class SemanticSearch(ABC):
    """The engine's `Search`, which documents each method.

    `scope` holds all of the call's key but the question. Only calls that share it can match.
    """

    def __init__(self, resources: Resources, call: Call, question: str, scope: bytes) -> None:
        self.floor = resources.floor
        self.refusals: list[str] = []
        self._resources = resources
        self._call = call
        self._engine = call.engine
        self._key = call.key
        self._question = question
        self._scope = scope
        self._outdated: set[str] = set()  # the keys of candidates that could not be renewed
        self._is_check = False  # whether a learned match was found, and is put to the test in place of being served

    @abstractmethod
    def _why_unreadable(self) -> str | None:
        """Why this question can be matched only exactly, if that is so."""

    @abstractmethod
    def _choose(self) -> list[finder.Candidate]:
        """The candidates, before the bars."""

    @abstractmethod
    def _learned_from(self) -> Features | None:
        """The features that a learned match would rest on. None if there could be no such match."""

    def _groups(self, entry: Entry) -> tuple[str, ...]:
        """The groups of questions that have this answer."""
        return ()

    def referral(self, candidates: Sequence[finder.Candidate]) -> finder.Referral | None:
        return None

    def undecided(self) -> list[finder.Candidate]:
        return []

    def deadline(self, made_at: float, *, has_read_tool: bool) -> float:
        return volatility.deadline(self._question, made_at, has_read_tool=has_read_tool)

    @cached_property
    def _embedded(self) -> tuple[Embedder, Vector] | None:
        if why := self._why_unreadable():
            self.refusals.append(f"It is matched only exactly: {why}.")
            return None
        return self._resources.embed(self._question)

    def _index_named(self, name: str) -> Index:
        assert self._embedded is not None
        embedder, vector = self._embedded
        return self._resources.index(self._call, f"{name}{embedder.identity}{len(vector)}".encode() + self._scope)

    @cached_property
    def _index(self) -> Index:
        return self._index_named("")

    @cached_property
    def _learner(self) -> Learner:
        assert self._embedded is not None
        return self._resources.learner(self._call, self._embedded[0])

    @cached_property
    def _nearest(self) -> Neighbours:
        """This question is among them, if it has had an entry."""
        return [] if self._embedded is None else self._nearest_in(self._index, learning.NEIGHBOURS)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return self._others(self._nearest)

    def _nearest_in(self, index: Index, count: int) -> Neighbours:
        assert self._embedded is not None
        return index.nearest(self._embedded[1], count, self._engine.clock())

    def _others(self, found: Neighbours) -> Neighbours:
        return [(similarity, known) for similarity, known in found if known.key != self._key]

    def candidates(self) -> list[finder.Candidate]:
        try:
            found = self._choose()
        except StoreUnavailable:
            raise
        except Exception as error:
            self._resources.warn_once("its embedder failed", error)
            return []
        return [] if not found or self._is_barred else found

    def _learned_chance(self) -> float | None:
        """The chance of the learned match, if the evidence allows it and this call is not one that checks it."""
        if (features := self._learned_from()) is None or not self._learner.is_widening():
            return None
        learned = self._learner.predict(features)
        if learned is None or not learned.is_within_bound or learned.chance < self.floor:
            return None
        # The key is a hash, so this is a random sample, on which every process and `explain` agree.
        if int(self._key[:6], 16) < CHECKED * 16**6:
            self._is_check = True
            self.refusals.append("It is a check of what was learned.")
            return None
        return learned.chance

    def _record(self, features: Features, agreed: bool) -> None:
        """Keep whether the learned match would have been right."""
        self._learner.record(self._key, Evidence(features, agreed, 1 / CHECKED if self._is_check else 1.0))
        if self._is_check:
            self._call.tally.counts["semantic:checked"] += 1
            self._call.tally.counts["semantic:checked_wrong"] += not agreed

    @cached_property
    def _rejected_space(self) -> str:
        return tenant_prefix(self._call.key_scope.tenant) + "unmatched:rejected"

    @property
    def _is_barred(self) -> bool:
        """Read anew each time, since the question may be invalidated while a judge is thinking."""
        for space, key, why in (
            (INVALIDATED_SPACE, self._call.call_hash, "it was invalidated"),
            (self._rejected_space, self._key, "a match for it was rejected"),
        ):
            # By its bytes, so that even a damaged note bars the match.
            if complete(self._engine.notes(space, bool).read_bytes(BLOCKING, key)):
                if (refusal := f"It is matched only exactly: {why}.") not in self.refusals:
                    self.refusals.append(refusal)
                return True
        return False

    def served(self, candidate: finder.Candidate, entry: Entry) -> None:
        """Leave the notes to write if this value is rejected: a bar on this question, and an error to learn from."""
        lessons = [finder.Lesson(self._rejected_space, self._key, Notes.encode(True), learning.KEPT_SECONDS)]
        if (features := self._learned_from()) is not None:
            # One rejection is one error, however many questions had that answer.
            error = Notes.encode(Evidence(features, agreed=False, weight=1.0))
            lessons.append(
                finder.Lesson(self._learner.space, learning.slot_of(candidate.key), error, learning.KEPT_SECONDS)
            )
        waiting = self._engine.notes(finder.LESSONS_SPACE + entry.cache_id, list[finder.Lesson])
        waiting.put(self._key, lessons, entry.own_until - self._engine.clock())

    def is_gone(self, candidate: finder.Candidate) -> None:
        for _, known in self._neighbours:
            if known.key == candidate.key:
                self._index.remove(known, self._engine.clock())
        self._neighbours = [each for each in self._neighbours if each[1].key != candidate.key]

    def is_outdated(self, candidate: finder.Candidate) -> None:
        self._outdated.add(candidate.key)

    def answered(self, entry: Entry) -> None:
        # An answer that passes on a match would let matches drift, each from the last.
        rests_on_match = any(
            name.startswith((f"{finder.MATCHED}answer", f"{finder.MATCHED}model")) for name in entry.decays
        )
        if self._embedded is None or rests_on_match:
            return
        groups = self._groups(entry) or (self._key[:ID_LENGTH],)  # an answer like no other starts a group of its own
        known = IndexedQuestion(self._key, self._question, entry.own_until, entry.digest[:ID_LENGTH], groups)
        self._index.add(known, self._embedded[1], self._engine.clock())
