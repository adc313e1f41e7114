"""banking77 as a stream, answered in varying words: python benchmarks/semantic_stream.py --data DIR."""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
from gptcache.adapter.api import get, put
from semantic_data import load
from semantic_peers import WIDTH, embed, embed_all, gptcache
from timing import print_table, verdict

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


PROSE = {
    intent: answers
    for line in Path(__file__).with_name("semantic_answers.txt").read_text().splitlines()[1:]
    for intent, *answers in [line.split(" | ")]
}


def in_a_form(intent, chance):
    topic = intent.lower().strip("?").replace("_", " ")
    return chance.choice(OPENINGS) + chance.choice(FORMS).format(topic) + chance.choice(CLOSINGS)


def in_prose(intent, chance):
    return chance.choice(OPENINGS) + chance.choice(PROSE[intent]) + chance.choice(CLOSINGS)


def through_useby(rows, answer_to):
    """For each question, None if it missed, or whether the hit was right."""
    chance, intent_of, outcomes, asked = random.Random(0), {}, [], [None]
    options = {"volatility": "static", "model": "m", "prompt": "p", "versions": {}, "embedder": embed}
    with useby.Cache("memory://", ledger=None, clock=FakeClock()) as cache:

        @cache.answer(question="question", semantic=True, **options)
        def ask(question: str) -> str:
            answer = answer_to(asked[0], chance)
            intent_of[answer] = asked[0]
            return answer

        for question, asked[0] in rows:
            result = ask.result(question)
            outcomes.append(None if result.source == "live" else intent_of[result.data] == asked[0])
    return outcomes


def through_cosine(rows, threshold):
    vectors, intents, outcomes = np.zeros((len(rows), WIDTH), np.float32), [], []
    for question, intent in rows:
        similarities = vectors[: len(intents)] @ embed(question)
        if intents and similarities.max() >= threshold:
            outcomes.append(intents[similarities.argmax()] == intent)
        else:
            vectors[len(intents)] = embed(question)
            intents.append(intent)
            outcomes.append(None)
    return outcomes


def through_gptcache(rows):
    with tempfile.TemporaryDirectory() as folder:
        cache, outcomes = gptcache(folder), []
        for question, intent in rows:
            if (found := get(question, cache_obj=cache)) is None:
                put(question, intent, cache_obj=cache)
            outcomes.append(None if found is None else found == intent)
    return outcomes


def shares(outcomes):
    hits = [each for each in outcomes if each is not None]
    return len(hits) / len(outcomes), hits.count(False) / (len(hits) or 1)


def compare(name, earlier, counted, answer_to):
    rows = earlier + counted
    print(f"{name}: asking {len(rows):,} questions", file=sys.stderr)
    embed_all(question for question, _ in rows)
    found = [through_useby(rows, answer_to), through_cosine(rows, 0.95), through_cosine(rows, 0.9)]
    found = [shares(each[len(earlier) :]) for each in found]
    # GPTCache learns nothing from earlier traffic, and would take minutes over it.
    found.append(None if earlier else shares(through_gptcache(rows)))
    cells = [f"{each[0]:.1%} / {each[1]:.1%}" if each else "" for each in found]
    return [name, f"{len(counted):,}", *cells, f"50% / 1%, {verdict(found[0][0] >= 0.5 and found[0][1] <= 0.01)}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with banking77 as JSON Lines")
    parser.add_argument(
        "--warmed", action="store_true", help="add the streams that follow the training split (minutes)"
    )
    given = parser.parse_args()
    train, test = (
        [(" ".join(row["text"].split()), row["cluster"]) for row in load(given.data, "banking77", split)]
        for split in ("train", "test")
    )
    for rows in (train, test):
        random.Random(1).shuffle(rows)
    few_train, few_test = ([row for row in rows if row[1] in PROSE] for rows in (train, test))
    streams = [
        ("Test split, from empty", [], test, in_a_form),
        ("Test split, after the training split", train, test, in_a_form),
        (f"The same, {len(PROSE)} intents answered in prose", few_train, few_test, in_prose),
    ]
    print("Hits / the share of them that is wrong.\n")
    print_table(
        ["Stream", "Questions", "useby", "Cosine 0.95", "Cosine 0.9", "GPTCache", "Target"],
        [compare(*stream) for stream in (streams if given.warmed else streams[:1])],
    )


if __name__ == "__main__":
    main()
