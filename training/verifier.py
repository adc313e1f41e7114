"""Fits the verifier's two models: word order on PAWS, and meaning on question pairs."""

from pathlib import Path

import numpy as np

from useby.semantic import facts, meaning
from useby.semantic.facts import Pair
from useby.semantic.network import Network, fit_logistic
from useby.semantic.order import Alignment
from useby.semantic.reading import read

QUESTIONS = Path(__file__).with_name("questions.txt")
HIDDEN, MEMBERS, STEPS = 12, 3, 600


def question_pairs():
    """Each pair's domain, questions and label."""
    for line in QUESTIONS.read_text().splitlines():
        if line.startswith("["):
            domain = line.strip("[]")
        elif not line.startswith("#"):
            question, same, other = line.split(" | ")
            yield from ((domain, question, same, True), (domain, question, other, False), (domain, same, other, False))


def neighbour_pairs(rows, model, most):
    """Questions of different intents that are each other's nearest: what a cache would be offered."""
    vectors = np.array([model.text(row["text"]) for row in rows])
    intents = np.array([row["cluster"] for row in rows])
    similar = np.where(intents[:, None] != intents, vectors @ vectors.T, 0)
    pairs = {
        tuple(sorted((n, int(similar[n].argmax())))) for n in np.argsort(-similar.max(axis=1), kind="stable")[:most]
    }
    return [("intents", rows[a]["text"], rows[b]["text"], False) for a, b in sorted(pairs)]


def fit_meaning(pairs, model):
    rows, labels = [], []
    for _, a, b, same in pairs:
        pair = Pair(read(a), read(b))
        left = meaning.unexplained(pair, model)
        if (left[0] or left[1]) and pair.a.content and pair.b.content:
            rows.append(meaning.features(pair, left, a, b, model))
            labels.append(same)
    labels = np.array(labels, dtype=float)
    # Half of the candidates that get this far are taken to be true.
    return fit_logistic(np.array(rows), labels, np.where(labels, (1 - labels).sum() / labels.sum(), 1.0) / 2, ridge=1.0)


def fit_order(pairs):
    rows, labels = [], []
    for row in pairs:
        for a, b in ((row["a"], row["b"]), (row["b"], row["a"])):
            pair = Pair(read(a), read(b))
            if not facts.conflict(pair) and (order := Alignment(pair.a, pair.b)).is_disturbed and not order.reversal():
                rows.append(np.log1p(order.features()))
                labels.append(row["same"])
    features, labels = np.array(rows), np.array(labels, dtype=float)
    mean, spread = features.mean(axis=0), features.std(axis=0) + 1e-6
    members = [_descend((features - mean) / spread, labels, seed) for seed in range(MEMBERS)]
    # Side by side, the members are one wider network that gives their mean.
    inner, inner_bias, outer, outer_bias = (np.hstack([member[n] for member in members]) for n in range(4))
    first = inner / spread[:, None], inner_bias - (mean / spread) @ inner
    return Network([first, (outer / MEMBERS, outer_bias.mean())])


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
