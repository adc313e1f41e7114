"""Learning from traffic, on made-up topics whose questions the verifier alone would never match."""

import itertools
import random

import numpy as np
import pytest

from useby.semantic.agreement import Agreement
from useby.semantic.embedder import load_model
from useby.semantic.english import lexicon
from useby.semantic.reading import Role, read

TOPICS = np.random.default_rng(0).normal(size=(6, 48))
ANIMALS = ["lion", "tiger", "zebra", "camel", "otter", "goose"]
THINGS = [
    word for word in sorted(lexicon().common) if word.endswith("tion") and read(word).words[0].role == Role.COMMON
]


def embed(question):
    topic = TOPICS[ANIMALS.index(question.split()[3])]
    return topic + np.random.default_rng(list(question.encode())).normal(0, 0.5, 48)


def questions(seed=0):
    chance = random.Random(seed)
    while True:
        yield f"what about the {chance.choice(ANIMALS)} for {chance.choice(THINGS)} {chance.choice(THINGS)}"


def animal(question):
    return question.split()[3]


def hits(ask, count, seed=0):
    asked = [(question, ask.result(question)) for question in itertools.islice(questions(seed), count)]
    return [(question, result) for question, result in asked if result.source == "semantic"]


def test_it_widens_where_neighbours_agree_within_one_tenant(memory, make_ask):
    ask = make_ask(memory, animal, embedder=embed)
    with memory.scope(tenant="a"):
        assert not hits(ask, 100)
        hits(ask, 150, seed=1)
        learned = hits(ask, 100, seed=2)
        assert 80 <= len(learned) < 100  # a few run, as a check
        assert all(result.data == animal(question) for question, result in learned)
        question = learned[0][0]
        assert ask.result(question.replace("what about", "not about")).source == "live"
        assert ask.result(f"{question} 42").source == "live"
    with memory.scope(tenant="b"):
        assert not hits(ask, 100, seed=2)


@pytest.mark.parametrize("agreeing", [0, 0.9])
def test_it_stays_narrow_where_neighbours_differ_too_often(memory, make_ask, agreeing):
    chance = random.Random(0)
    ask = make_ask(memory, lambda q: animal(q) if chance.random() < agreeing else str(chance.random()), embedder=embed)
    assert not hits(ask, 400)


def test_same_answer_judges_agreement_and_max_error_turns_learning_off(memory, make_ask):
    numbers = itertools.count()

    def body(question):
        return f"{animal(question)} {next(numbers)}"

    options = {"embedder": embed, "same_answer": lambda a, b: a.split()[0] == b.split()[0]}
    assert len(hits(make_ask(memory, body, name="judged", **options), 300)) > 80
    assert not hits(make_ask(memory, body, name="off", max_error=0, **options), 250)


def test_rejections_narrow_it_again(memory, make_ask):
    ask = make_ask(memory, animal, embedder=embed)
    learned = hits(ask, 300)
    for cache_id in {result.cache_id for _, result in learned}:
        memory.reject(cache_id)
    assert len(learned) > 80
    assert len(hits(ask, 100, seed=1)) < 10


@pytest.mark.parametrize(
    ("a", "b", "agree"),
    [
        ("Refunds take 5 days.", "Sure! Refunds take five days. Hope this helps!", True),
        ("Open Settings and tap Freeze card.", "1. Open **Settings**\n2. Tap **Freeze card**", True),
        (
            "You can return any item for a full refund if you still have the receipt.",
            "As long as the receipt is kept, purchases may be returned and your money is refunded in full.",
            True,
        ),
        (
            "Migraines are often set off by stress, lack of sleep, bright light and some foods.",
            "Migraines are usually treated with rest in a dark room, fluids and painkillers.",
            False,
        ),
        (
            "To change your password, open the account settings and follow the link that we email to you.",
            "You can delete your account from the settings page, after you confirm with your password.",
            False,
        ),
        (
            "Standard delivery is free, and parcels usually arrive within a week of the order.",
            "Express delivery costs extra, and the parcel normally arrives the day after you order.",
            False,
        ),
        ("Refunds take 5 days.", "Refunds take 7 days.", False),
        ("Yes, you can bring a dog.", "No, you cannot bring a dog.", False),
        ("The capital is Vienna.", "The capital is Canberra.", False),
        ("Your card is now locked.", "Your card is now unlocked.", False),
        ("Go to Settings and choose Password.", "Go to Settings and choose Language.", False),
        ({"text": "It is open.", "days": 5}, {"text": "It is open.", "days": 6}, False),
    ],
)
def test_the_default_agreement(a, b, agree):
    assert Agreement().agree(a, b, load_model()) is agree
