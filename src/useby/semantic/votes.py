"""Ranks the stored answers near a question, by the votes of the questions around it.

A stored question votes for its own answer, and a rewording for each answer that the judge allowed it. Once an answer
has been outdated and replaced, its votes go to the new one. Votes only propose: a rewording has no answer to give, so
matches cannot drift from one to the next.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from useby.semantic import learning
from useby.semantic.index import IndexedQuestion, Neighbours, StoredQuestion

VOTERS = 24
# Each answer that is proposed is one more chance of a stray yes, which only a witness can expose. So these are the
# least similarities at which an answer is proposed: with a witness; with none, if it has most votes; and otherwise.
_LEAST_WITNESSED = 0.35
LEAST_ALONE = 0.5
_LEAST_ALONE_AND_BEHIND = 0.6
_MOST_FOLLOWED = 12  # groups whose latest answer is looked up, at a read of the store each


class Voter(NamedTuple):
    """A question near the one that was asked, and the stored questions whose answers suit it."""

    similarity: float
    question: str
    matches: tuple[StoredQuestion, ...]
    until: float


def as_stored(known: IndexedQuestion) -> StoredQuestion:
    """A question of the index of entries, as a vote names it."""
    return StoredQuestion(known.key, known.question, known.groups[0] if known.groups else known.key)


class Votes:
    """The votes around one question. `latest` gives a group's newest answer, or None if it has had only one."""

    def __init__(
        self, stored: Neighbours, reworded: Neighbours, latest: Callable[[str], StoredQuestion | None]
    ) -> None:
        by_key = {
            known.key: Voter(similarity, known.question, known.matches, known.until) for similarity, known in reworded
        }
        for similarity, known in stored:
            others = by_key[known.key].matches if known.key in by_key else ()
            by_key[known.key] = Voter(similarity, known.question, (as_stored(known), *others), known.until)
        self._voters = sorted(by_key.values(), key=lambda voter: -voter.similarity)[:VOTERS]
        near = [voter for voter in self._voters if voter.similarity >= _LEAST_WITNESSED]

        groups = list(dict.fromkeys(match.group for voter in near for match in voter.matches))
        newest = {group: latest(group) for group in groups[:_MOST_FOLLOWED]}
        answers: dict[str, StoredQuestion] = {}
        self._supporters: defaultdict[str, list[Voter]] = defaultdict(list)
        self._groups: defaultdict[str, set[str]] = defaultdict(set)
        for voter in near:
            for match in voter.matches:
                answer = newest.get(match.group) or match
                answers.setdefault(answer.key, answer)
                self._groups[answer.key] |= {match.group, answer.group}
                if voter not in self._supporters[answer.key]:
                    self._supporters[answer.key].append(voter)
        ranked = sorted(answers.values(), key=self._total, reverse=True)
        self.ranked = [answer for answer in ranked if self._is_proposed(answer, is_first=answer is ranked[0])]

    def _total(self, answer: StoredQuestion) -> float:
        return sum(learning.weight_of(voter.similarity) for voter in self.supporters(answer.key))

    def _is_proposed(self, answer: StoredQuestion, *, is_first: bool) -> bool:
        supporters = self.supporters(answer.key)
        if any(voter.question != answer.question for voter in supporters):
            return True
        return supporters[0].similarity >= (LEAST_ALONE if is_first else _LEAST_ALONE_AND_BEHIND)

    def supporters(self, key: str) -> list[Voter]:
        """Those that vote for the answer under this key, or for one that it has replaced. The nearest is first."""
        return self._supporters[key]

    def direct_supporters(self, key: str) -> list[Voter]:
        """Those of them that were allowed this very answer."""
        return [voter for voter in self.supporters(key) if any(match.key == key for match in voter.matches)]

    def groups(self, key: str) -> set[str]:
        """The groups whose votes go to the answer under this key."""
        return self._groups[key]

    def features(self, key: str) -> learning.Features:
        """How near its supporters are, and how far clear of the rest."""
        supporters = self.supporters(key)
        return learning.features([(voter.similarity, voter in supporters) for voter in self._voters])
