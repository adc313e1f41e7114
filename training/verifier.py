"""Fits the verifier's two models: word order on PAWS, and meaning on question pairs."""

import re
from pathlib import Path

import numpy as np

from useby.semantic import facts, meaning, verifier
from useby.semantic.english import WEAK
from useby.semantic.facts import Pair
from useby.semantic.network import Network, fit_logistic
from useby.semantic.order import Alignment
from useby.semantic.reading import Role, read

QUESTIONS = Path(__file__).with_name("questions.txt")
NEIGHBOURING = 0.55  # the similarity of two words that are on like topics, but are not synonyms
TRUE_WEIGHT = 1.3  # of a true pair, since there are three false ones to each
CAUTION = 0.6  # taken off the order model's log odds, since wrong hits bind before recall does
HIDDEN, MEMBERS, STEPS = 12, 3, 600


def triples(path=QUESTIONS):
    """Each line's domain, question, rewording, and question with another answer."""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            domain = line.strip("[]")
        elif not line.startswith("#"):
            yield domain, *line.split(" | ")


def question_pairs(model):
    """Each pair's domain, questions and label. A fourth pair is the rewording, turned to a neighbouring topic."""
    lines = list(triples())
    topics = sorted({word for line in lines for word in _topics(line[1], line[2])})
    vectors = np.array([model.word(word) for word in topics])
    for domain, question, same, other in lines:
        yield from ((domain, question, same, True), (domain, question, other, False), (domain, same, other, False))
        if shared := _topics(question, same):
            topic = max(shared, key=lambda word: model.word(word) @ model.text(same))
            similar = vectors @ model.word(topic)
            neighbour = topics[int(np.where(similar < NEIGHBOURING, similar, 0).argmax())]
            if neighbour not in f"{question} {same}".lower():
                yield domain, question, re.sub(rf"\b{topic}\b", neighbour, same, flags=re.IGNORECASE), False


def _topics(a, b):
    text, other = read(a), read(b)
    shared = [word for word in other.content.values() if word.lemma in text.content and word.role == Role.COMMON]
    return [word.text for word in shared if word.lemma not in WEAK and word.text not in other.facets and word.text in b]


def fit_meaning(pairs, model):
    rows, labels = [], []
    for _, a, b, same in pairs:
        if not verifier.forbids(a, b):
            pair = Pair(read(a), read(b))
            rows.append(meaning.features(pair, meaning.unexplained(pair, model), a, b, model))
            labels.append(same)
    labels = np.array(labels, dtype=float)
    return fit_logistic(np.array(rows, dtype=float), labels, np.where(labels, TRUE_WEIGHT, 1.0), ridge=3.0)


def fit_order(pairs):
    rows, labels = [], []
    for row in pairs:
        for a, b in ((row["a"], row["b"]), (row["b"], row["a"])):
            pair = Pair(read(a), read(b))
            if not facts.conflict(pair) and (order := Alignment(pair)).is_disturbed and not order.reversal():
                rows.append(np.log1p(order.features()))
                labels.append(row["same"])
    features, labels = np.array(rows), np.array(labels, dtype=float)
    mean, spread = features.mean(axis=0), features.std(axis=0) + 1e-6
    members = [_descend((features - mean) / spread, labels, seed) for seed in range(MEMBERS)]
    # Side by side, the members are one wider network that gives their mean.
    inner, inner_bias, outer, outer_bias = (np.hstack([member[n] for member in members]) for n in range(4))
    first = inner / spread[:, None], inner_bias - (mean / spread) @ inner
    return Network([first, (outer / MEMBERS, outer_bias.mean() - CAUTION)])


def _descend(features, labels, seed):
    """Full-batch Adam, with weight decay."""
    random = np.random.default_rng(seed)
    shapes = (features.shape[1], HIDDEN), (HIDDEN,), (HIDDEN,), (1,)
    parts = [random.normal(0, 0.1, shape) for shape in shapes]
    means, squares = [np.zeros(shape) for shape in shapes], [np.zeros(shape) for shape in shapes]
    for step in range(1, STEPS + 1):
        hidden = np.maximum(features @ parts[0] + parts[1], 0)
        errors = (0.5 + np.tanh((hidden @ parts[2] + parts[3]) / 2) / 2 - labels) / len(labels)
        back = np.outer(errors, parts[2]) * (hidden > 0)
        slopes = (
            features.T @ back + 0.004 * parts[0],
            back.sum(axis=0),
            hidden.T @ errors + 0.004 * parts[2],
            errors.sum(),
        )
        for part, mean, square, slope in zip(parts, means, squares, slopes, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope**2 - square)
            part -= 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return parts
