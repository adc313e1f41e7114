"""banking77 as a stream of questions, each answered in one of many wordings."""

import random

import numpy as np

import useby
from useby.testing import FakeClock

OPENINGS = ("", "Sure! ", "Thanks for asking. ", "I can help with that. ", "Sorry for the trouble. ")
FORMS = (
    "Here is what to do about {}.",
    "Our guide on {} walks you through it.",
    "This concerns {}, so follow the steps in the help centre.",
    "For {}, open the app and read the matching article.",
    "You will find the instructions under {}.",
    "The support page about {} covers your case.",
)
CLOSINGS = ("", " Have a nice day.", " Write again if it persists.", " Hope this helps!")


def reworded(intent, chance):
    topic = intent.lower().strip("?").replace("_", " ")
    return chance.choice(OPENINGS) + chance.choice(FORMS).format(topic) + chance.choice(CLOSINGS)


def through_useby(rows, seed=0, **options):
    """Each hit, as whether it was right."""
    chance, intent_of, outcomes, asked = random.Random(seed), {}, [], [None]
    with useby.Cache("memory://", clock=FakeClock()) as cache:

        @cache.answer(
            volatility="static", model="m", prompt="p", question="question", semantic=True, versions={}, **options
        )
        def ask(question: str) -> str:
            answer = reworded(asked[0], chance)
            intent_of[answer] = asked[0]
            return answer

        for row in rows:
            asked[0] = row["cluster"]
            result = ask.result(row["text"])
            outcomes.append(None if result.source == "live" else intent_of[result.data] == row["cluster"])
    return outcomes


def through_cosine(rows, embed, threshold):
    vectors, intents, outcomes = np.zeros((len(rows), 384), np.float32), [], []
    for row in rows:
        vector = embed(row["text"])
        similarities = vectors[: len(intents)] @ vector
        if intents and similarities.max() >= threshold:
            outcomes.append(intents[similarities.argmax()] == row["cluster"])
        else:
            vectors[len(intents)] = vector
            intents.append(row["cluster"])
            outcomes.append(None)
    return outcomes
