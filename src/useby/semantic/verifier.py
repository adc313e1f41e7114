"""Decides whether two questions have the same answer. Similarity only proposes them."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from useby.semantic import english, facts, meaning
from useby.semantic.embedder import Embedder
from useby.semantic.facts import Pair
from useby.semantic.network import shipped
from useby.semantic.order import Alignment
from useby.semantic.reading import Reading, Role, read

DEFAULT_FLOOR = 0.8
LONGEST_QUESTION = 1_000  # characters: a longer one is matched exactly or not at all
LEAST_SIMILARITY = 0.75

SAME_WORDS, _SYNONYMS = 0.98, 0.93
_NEAR_COPY = 0.75  # the share of words in common past which a difference is taken to be meant
_PLAIN_SENTENCE = 14  # words, up to which the rules alone can see an exchange
_SMALL_EDIT = 3
_SLIGHT, _SLIGHT_SIMILARITY = 0.33, 0.962


class Judgement(Struct, frozen=True, gc=False):
    chance: float
    reason: str = ""  # why it is not higher
    is_veto: bool = False  # no evidence from traffic can overturn it


def can_match(question: str) -> bool:
    is_readable = len(question) <= LONGEST_QUESTION and question.isprintable()
    return is_readable and (text := read(question)).is_english and bool(text.content)


def veto(pair: Pair, order: Alignment) -> str | None:
    reason = facts.conflict(pair) or order.reversal()
    if reason is None and order.crossed and not needs_order_model(pair, order):
        return order.exchange()
    return reason


def forbids(a: str, b: str) -> bool:
    """Whether they differ in a way that no evidence from traffic can outweigh."""
    return judge(a, b, None).is_veto


def needs_order_model(pair: Pair, order: Alignment) -> bool:
    return pair.overlap >= _NEAR_COPY and len(order.a) > _PLAIN_SENTENCE


def judge(a: str, b: str, model: Embedder | None) -> Judgement:
    """Without `model`, the one that the weights were fitted for, only the same words and their synonyms match."""
    if not (can_match(a) and can_match(b)):
        return Judgement(0.0, "one is too long, or is not a question in English", True)
    pair = Pair(read(a), read(b))
    if pair.a.lemmas == pair.b.lemmas:
        return Judgement(SAME_WORDS)
    order = Alignment(pair.a, pair.b)
    if reason := veto(pair, order):
        return Judgement(0.0, reason, True)
    if order.is_disturbed and pair.overlap >= _NEAR_COPY:
        in_order = shipped("order").chance(np.log1p(order.features()))
        if in_order < 0.5:
            return Judgement(in_order, "their words are in another order", True)
    else:
        in_order = 1.0
    by_words = _by_words(pair, a, b, model)
    return by_words if by_words.chance <= in_order else Judgement(in_order, "their words are in another order")


def is_edit(pair: Pair, left: int) -> bool:
    """Whether one is the other with a few words added or changed, which a person does on purpose."""
    return left < _SMALL_EDIT or left <= (1 - _NEAR_COPY) * (len(pair.a.content) + len(pair.b.content))


def _subject(text: Reading) -> set[str]:
    """The "country" of "which country"."""
    return {after for lemma, after in pairwise(text.lemmas) if lemma in ("what", "which")}


def _by_words(pair: Pair, a: str, b: str, model: Embedder | None) -> Judgement:
    left = meaning.unexplained(pair, model)
    if not (words := left[0] + left[1]):
        if not pair.only_a and not (pair.a.present ^ pair.b.present) & english.LINKS:
            return Judgement(SAME_WORDS)
        if model is None or float(model.text(a) @ model.text(b)) >= 0.82:
            return Judgement(_SYNONYMS)
        return Judgement(0.6, "their like words are used in different senses")
    reason = f"only one has {words[0].text!r}"
    if all(_subject(text) & {word.lemma for word in side} for text, side in zip((pair.a, pair.b), left, strict=True)):
        return Judgement(0.0, "they ask for different kinds of thing")
    if model is None:
        return Judgement(0.0, reason)
    similarity = float(model.text(a) @ model.text(b))
    # A word counts for less in a longer text, so the change is scaled by the length.
    change = (1 - similarity) * (len(pair.a.content) + len(pair.b.content)) / 2
    is_plain = not any(word.role == Role.TERM or word.lemma in english.ASKING for word in words)
    if is_plain and change <= _SLIGHT and similarity >= _SLIGHT_SIMILARITY:
        return Judgement(_SYNONYMS - 0.1 * change / _SLIGHT, reason)
    chance = shipped("meaning").chance(meaning.features(pair, left, a, b, model))
    if is_edit(pair, len(words)) or similarity < (0.78 if pair.is_story else 0.88):
        chance *= 0.7
    return Judgement(chance, reason)
