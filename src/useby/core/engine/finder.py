"""The protocol of a candidate finder: a second way to find an entry, by the meaning of a call's question.

A finder only proposes. Each candidate then faces every check that it would for its own caller: see `match.py`.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from useby.core.model.entry import Entry
from useby.core.scope.key_scope import NO_TENANT

C = TypeVar("C", contravariant=True)  # the engine's `Call`

# Begins the name of a decay that stands for a match, not for a fetch. The matched function's kind follows.
MATCHED = "matched:"
# Begins the space of notes of one cache_id. Each note is a list of lessons.
LESSONS_SPACE = NO_TENANT + "lessons:"


class Candidate(Struct, frozen=True, gc=False):
    """The entry of another question, which may answer this one."""

    key: str
    question: str
    chance: float  # that it has the same answer as the question asked
    grounds: str = ""  # a judge's verdict, in words

    def __str__(self) -> str:
        return f"it matches {self.question!r}" + (f": {self.grounds}" if self.grounds else "")


class Lesson(Struct, frozen=True, array_like=True, gc=False):
    """A note to write if a value is rejected, so that any process can teach a finder without loading one."""

    space: str
    key: str
    blob: bytes
    seconds: float


class Referral(Protocol):
    """Candidates that a judge is to rule on. `referral.py` has that done."""

    @property
    def is_async(self) -> bool:
        """Whether the judge belongs on an event loop."""

    @property
    def seconds(self) -> float:
        """How long the caller waits for it. Zero is not at all."""

    async def ask(self, wait: Callable[[Awaitable[Any]], Awaitable[Any]]) -> None:
        """Ask the judge, and raise if it fails. Whatever must be awaited goes through `wait`."""

    def keep(self) -> None:
        """Store its verdicts, and learn from them. It blocks, and may raise StoreUnavailable."""


class Search(Protocol):
    """One call's dealings with its finder. Its methods may block, and may raise StoreUnavailable."""

    floor: float  # the least confidence at which a candidate may be served
    refusals: list[str]  # why `candidates` left out the nearest questions

    def deadline(self, made_at: float, *, has_read_tool: bool) -> float:
        """The latest that the question itself lets an answer made then be served. This one does not block.

        It is never earlier for an answer that has read a tool, whose contract says how long its facts hold.
        """

    def candidates(self) -> Sequence[Candidate]:
        """The keys of other calls that may answer this one, best first. It asks no judge."""

    def undecided(self) -> Sequence[Candidate]:
        """After `candidates`: those that might answer it too, if a judge were to say so."""

    def referral(self, candidates: Sequence[Candidate]) -> Referral | None:
        """How to ask the judge about some of those. This one does not block."""

    def served(self, candidate: Candidate, entry: Entry) -> None:
        """The candidate passed every check, and its entry answered the call."""

    def is_gone(self, candidate: Candidate) -> None:
        """Its entry can never be served again."""

    def is_outdated(self, candidate: Candidate) -> None:
        """Its entry could not be renewed, so only its own body could make it again."""

    def answered(self, entry: Entry) -> None:
        """The body ran, and this is the call's own entry."""


class Finder(Protocol[C]):
    """One function's way to find the entries of like questions."""

    view: Callable[[Any], Any] | None  # an adapter's: the part of a stored value that is the answer

    def search(self, call: C) -> Search | None:
        """None if the call has no question. It runs before the body can change the arguments, and does not block."""

    def forget(self, call: C) -> None:
        """The call was invalidated, so no other call's entry may answer it. Raises StoreUnavailable."""
