"""Whether the words that two questions do not share say the same thing."""

import math

import numpy as np

from useby.semantic import english
from useby.semantic.embedder import Embedder
from useby.semantic.english import lexicon
from useby.semantic.facts import Pair
from useby.semantic.reading import Role, Word

# The similarity of two words alone at which one stands for the other, if the lexicon agrees and if it does not.
_LISTED, _UNLISTED = 0.4, 0.75


def stands_for(a: Word, b: Word, model: Embedder | None) -> bool:
    if a.lemma in english.ASKING or b.lemma in english.ASKING:
        return False
    if (are_equal := lexicon().are_equal(a.lemma, b.lemma)) or model is None:
        return are_equal
    is_listed = lexicon().are_synonyms(a.lemma, b.lemma)
    return float(model.word(a.lemma) @ model.word(b.lemma)) >= (_LISTED if is_listed else _UNLISTED)


def unexplained(pair: Pair, model: Embedder | None) -> tuple[list[Word], list[Word]]:
    """The words of each that have no counterpart in the other."""
    alike = [(a, b) for a in pair.only_a for b in pair.only_b if stands_for(a, b, model)]
    matched = {word.lemma for both in alike for word in both}
    return (
        [word for word in pair.only_a if word.lemma not in matched],
        [word for word in pair.only_b if word.lemma not in matched],
    )


def features(pair: Pair, left: tuple[list[Word], list[Word]], a: str, b: str, model: Embedder) -> list[float]:
    whole_a, whole_b = model.text(a), model.text(b)
    sides = []
    for words, own, other, other_text in ((left[0], whole_a, whole_b, pair.b), (left[1], whole_b, whole_a, pair.a)):
        if not words or not other_text.content:
            sides.append((0.0, 0.0, 0.0))
            continue
        vectors = np.array([model.word(word.lemma) for word in words])
        others = np.array([model.word(lemma) for lemma in other_text.content])
        # How far each word is from any in the other question, and how much more it is of its own question.
        distances = np.maximum(0.75 - (vectors @ others.T).max(axis=1), 0)
        drops = np.maximum(vectors @ (own - other), 0)
        sides.append((float(drops.max()), float(drops.sum()), float(distances.sum())))
    size = len(pair.a.content) + len(pair.b.content)
    return [
        float(whole_a @ whole_b),
        pair.overlap,
        math.log(size),
        abs(len(pair.a.content) - len(pair.b.content)) / size,
        max(sides[0][0], sides[1][0]),
        min(sides[0][0], sides[1][0]),
        sides[0][1] + sides[1][1],
        (sides[0][2] + sides[1][2]) / size,
        float(any(word.lemma in english.ASKING for word in left[0] + left[1])),
        float(any(word.role == Role.TERM for word in left[0] + left[1])),
        float(pair.is_story),
        float(bool(pair.a.asks & pair.b.asks)),
    ]
