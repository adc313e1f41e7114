"""What each confidence floor would do with labelled pairs, before any learning from traffic."""

from collections.abc import Sequence
from typing import NamedTuple

from useby.core.ext import normalise_question
from useby.semantic import verifier, votes
from useby.semantic.embedder import Embedder
from useby.semantic.judge import CheckedJudge
from useby.semantic.judged import LONGEST_QUESTION
from useby.semantic.labelled import Labelled

FLOORS = (0.5, 0.6, 0.7, verifier.DEFAULT_FLOOR, 0.85, 0.9, 0.95)


class Scored(NamedTuple):
    """A pair with the verifier's chance that it matches, and the cosine of its two vectors."""

    pair: Labelled
    chance: float
    similarity: float
    usd: float = 0.0  # what a judge cost


class HitCounts(NamedTuple):
    """The pairs that one setting would match, rightly and wrongly."""

    setting: float
    hits: int
    wrong_hits: int


def score(pair: Labelled, embedder: Embedder) -> Scored:
    """Score a pair as the cache would, if `a` were stored and `b` asked."""
    a = normalise_question(pair.a, False)
    b = normalise_question(pair.b, False)
    if a == b:
        return Scored(pair, 1.0, 1.0)
    similarity = float(embedder.text(a) @ embedder.text(b))
    if similarity < verifier.LEAST_SIMILARITY:
        return Scored(pair, 0.0, similarity)
    model = embedder if embedder.is_like_default(len(embedder.text(a))) else None
    return Scored(pair, verifier.compare_questions(b, a, model).chance, similarity)


async def score_by_judge(pair: Labelled, embedder: Embedder, judge: CheckedJudge) -> Scored:
    """`score` for a function that has this judge. It raises if the judge does."""
    a = normalise_question(pair.a, False)
    b = normalise_question(pair.b, False)
    if a == b:
        return Scored(pair, 1.0, 1.0)
    similarity = float(embedder.text(a) @ embedder.text(b))
    if similarity < votes.LEAST_ALONE or max(len(a), len(b)) > LONGEST_QUESTION:
        return Scored(pair, 0.0, similarity)
    ruling = (await judge.ask(b, [a], lambda *_: True, lambda reply: reply))[a]
    return Scored(pair, ruling.chance or 0.0, similarity, ruling.usd)


def hits_at(scored: Sequence[Scored], setting: float, *, by_cosine: bool = False) -> HitCounts:
    """What would be served at this floor on the verifier's chance or, with `by_cosine`, on the similarity."""
    served = [each.pair.same for each in scored if (each.similarity if by_cosine else each.chance) >= setting]
    return HitCounts(setting, served.count(True), served.count(False))
