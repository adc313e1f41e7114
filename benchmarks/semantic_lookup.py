"""Lookup beside GPTCache, embedding aside: python benchmarks/semantic_lookup.py [ENTRIES ...]."""

import itertools
import random
import sys
import tempfile
import time

import numpy as np
from gptcache.adapter.api import get
from semantic_peers import WIDTH, gptcache
from timing import Row, duration, interleave, machine, per_call, print_ratios

import useby
from useby.semantic.english import lexicon
from useby.semantic.reading import Role, read

TARGETS = {10_000: 10, 100_000: 50}
CALLS, ROUNDS = 40, 5
VECTORS = {}


def embed(text):
    return VECTORS[text]


def make_questions(count):
    """Pairs of a question and its rewording. Their vectors gather in topics, as real ones do."""
    chance, normal = random.Random(0), np.random.default_rng(0).standard_normal
    words = [word for word in sorted(lexicon().common) if word.endswith("ment") and len(word) > 7]
    words = [word for word in words if read(word).words[0].role == Role.COMMON]
    topics, pairs = normal((count // 50, WIDTH), np.float32), []
    for number in range(count):
        rest = f"I change the {chance.choice(words)} of my {chance.choice(words)} for order {number}?"
        vector = topics[number % len(topics)] + normal(WIDTH, np.float32)
        pairs.append((f"How do {rest}", f"How can {rest}"))
        for text, each in zip(pairs[-1], (vector, vector + 0.3 * normal(WIDTH, np.float32)), strict=True):
            VECTORS[text] = each / np.linalg.norm(each)
    return pairs


def make_ask(cache, **options):
    @cache.answer(volatility="static", model="m", prompt="p", question="q", semantic=True, embedder=embed, **options)
    def ask(q: str) -> str:
        return q

    return ask


def compare(count, folder):
    pairs = make_questions(count)
    stored = [question for question, _ in pairs]
    theirs = gptcache(f"{folder}/gptcache", embed)
    for start in range(0, count, 5_000):
        part = stored[start : start + 5_000]
        theirs.data_manager.import_data(part, part, [embed(each) for each in part], [None] * len(part))
    with useby.Cache(f"sqlite:///{folder}/useby", ledger=None) as cache:
        # Filled by the quickest way, with no lookups and no learning. What is timed has the default options.
        fill = make_ask(cache, max_error=0)
        with cache.scope(freshness="strict"):
            for question in stored:
                fill(question)
        # The graph grows at lookups, of which real traffic would have had one for each entry.
        for _ in range(count // 500 + 1):
            fill.explain(pairs[0][1])
    with useby.Cache(f"sqlite:///{folder}/useby", ledger=None) as cache:
        ask, started = make_ask(cache), time.perf_counter()
        is_found = ask(pairs[-1][1]) == pairs[-1][0]
        first = f"{'hit' if is_found else 'missed'} in {duration(time.perf_counter() - started)}"
        for _ in range(count // 2_500):  # what the saved graph lacked
            ask.explain(pairs[0][1])
        # No rewording is asked twice, so nothing about it is remembered.
        asked = random.Random(1).sample(pairs, CALLS * (ROUNDS + 1))
        found = {"useby": [], "GPTCache": []}

        def sampler(name, call):
            fresh = iter(asked)

            def check(question, rewording):
                found[name].append(call(rewording) == question)

            return lambda: per_call(check, list(itertools.islice(fresh, CALLS)))

        calls = {"useby": ask, "GPTCache": lambda question: get(question, cache_obj=theirs)}
        times = interleave({name: sampler(name, call) for name, call in calls.items()}, ROUNDS)
    recalls = ", ".join(f"{name} {np.mean(each):.1%}" for name, each in found.items())
    print(f"{count:,} entries. Found: {recalls}. On reopening, useby's first lookup {first}.\n", flush=True)
    return Row(f"Reworded hit, {count:,} entries", times["useby"], times["GPTCache"], TARGETS.get(count))


def main():
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(count, f"{folder}/{count}") for count in map(int, sys.argv[1:] or TARGETS)]
        print_ratios(rows, peer="GPTCache")


if __name__ == "__main__":
    main()
