"""Model calls for answers over real change histories, against a TTL answer cache and against today's best stack.

python benchmarks/risk_answers.py --data FOLDER [--quick]
"""

import random
from bisect import bisect_left

from risk_timelines import CEILING, TIMELINES, run
from timing import print_table

import useby
from useby.testing import FakeClock


def answers(histories, is_quick):
    """Through the real engine. There are 100 questions of Zipf popularity, each on one or two keys."""
    rows, asked = [], 2_000 if is_quick else 40_000
    for name, history in histories.items():
        volatility, every = TIMELINES[name]
        chance = random.Random(0)
        keys = sorted(key for key, timeline in history.keys.items() if timeline.times[0] == history.start)
        questions = [tuple(chance.sample(keys, chance.choice((1, 2)))) for _ in range(100)]
        # Each question is asked as often as a key is read above, so the stream covers the start of the history.
        span = min(asked * every / len(questions), history.end - history.start)
        moments = sorted(history.start + chance.random() * span for _ in range(asked))
        stream = list(zip(moments, chance.choices(range(100), [1 / n for n in range(1, 101)], k=asked), strict=True))
        for risk in (0.01, 0.05):
            models, tools, stale = _ask_useby(history, volatility, risk, questions, stream)
            plain = _at_staleness(_ask_ttl_answers, history, questions, stream, stale)
            stack = _at_staleness(_ask_stack, history, questions, stream, stale)
            ratios = [f"{plain[0] / models:.1f}x", f"{stack[0] / models:.2f}x", f"{stack[1] / tools:.2f}x"]
            rows.append([name, risk, f"{stale / asked:.2%}", f"{models:,}", *ratios])
    header = ["Timeline", "risk", "Stale", "Model calls", "Fewer than TTL answers", "Fewer than the stack"]
    print_table([*header, "Fewer tool calls than the stack"], rows)


def _truth(history, keys, now):
    return [history.keys[key].at(now) for key in keys]


def _ask_useby(history, volatility, risk, questions, stream):
    clock, stale = FakeClock(history.start), 0
    with useby.Cache("memory://", clock=clock, contract=None) as cache:

        @cache.tool(volatility=volatility, ttl=CEILING, risk=risk)
        def read(key: str):
            return history.keys[key].at(clock())

        @cache.answer(volatility="static", ttl=10 * CEILING, model="none", prompt="")
        def ask(number: int) -> list:
            return [read(key) for key in questions[number]]

        for clock.now, number in stream:
            stale += ask(number) != _truth(history, questions[number], clock.now)
        layers = cache.stats()["layers"]
    return layers["answer"]["misses"], layers["tool"]["misses"], stale


def _ask_ttl_answers(history, questions, stream, ttl):
    held, models, stale = {}, 0, 0
    for now, number in stream:
        truth = _truth(history, questions[number], now)
        if number not in held or now >= held[number][0]:
            held[number], models = (now + ttl, truth), models + 1
        stale += held[number][1] != truth
    return models, 0, stale


def _ask_stack(history, questions, stream, ttl):
    """A TTL tool cache under an exact prompt cache that never evicts. Like useby here, it calls the model once."""
    held, prompts, tools, stale = {}, set(), 0, 0
    for now, number in stream:
        for key in questions[number]:
            if key not in held or now >= held[key][0]:
                held[key], tools = (now + ttl, history.keys[key].at(now)), tools + 1
        values = [held[key][1] for key in questions[number]]
        prompts.add((number, *values))
        stale += values != _truth(history, questions[number], now)
    return len(prompts), tools, stale


def _at_staleness(ask, history, questions, stream, stale):
    """With a TTL, found in hindsight, that is just past that many stale answers: the rounding favours the peer."""
    lengths = [1.04**step for step in range(450)]
    found = bisect_left(lengths, stale, key=lambda ttl: ask(history, questions, stream, ttl)[2])
    return ask(history, questions, stream, lengths[min(found, len(lengths) - 1)])


if __name__ == "__main__":
    run(__doc__, {"answers": answers})
