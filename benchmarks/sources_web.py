"""The web ladder, FreshCache's class rule and plain TTLs, against a local site whose pages follow recorded histories.

    python benchmarks/sources_web.py --data FOLDER [--questions N] [--seed N]

FOLDER holds timeline_parking, timeline_ipranges, timeline_releases and timeline_sp500, as JSON Lines, gzipped or not.
They come from Dschaykib/parkingdata (MIT), lord-alfred/ipranges (CC0), endoflife-date/release-data (MIT) and
datasets/s-and-p-500-companies (PDDL).

Each history gives up to 20 keys, over 40 of its median gaps between changes. A key has a page and a question.
Questions come at random moments, shared out by 1/rank. A search returns the key's page and two others, and the answer
is what the first says. Each page carries an advert that changes every hour. The histories say nothing of search
results, so a second workload makes some up: every fifth change goes to a new URL, and the old page stays as it was.
"""

import argparse
import math
import random
import threading
from bisect import bisect_right
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from zlib import crc32

from timing import machine, print_table, verdict

import useby
from useby.core.ext import Transparent
from useby.risk.history import load_history
from useby.semantic.volatility import classify
from useby.sources.web import web_ladder
from useby.testing import FakeClock

HOUR, DAY = 3600, 86_400
KEYS, GAPS, RESULTS, MOVES_EVERY = 20, 40, 3, 5
WORDING = {
    "parking": "How many spaces are free in car park {} right now?",
    "ipranges": "What are the current IP ranges of {}?",
    "releases": "What is the latest release of {}?",
    "sp500": "Which sector is {} in, and where is it based?",
}
# FreshCache (arXiv 2607.04281): fitted half-lives, and each tier's budget and multiplier.
HALF_LIVES = {"timeless": 30 * DAY, "slow": 11.5 * DAY, "medium": 5.3 * DAY, "fast": 5.2 * DAY, "real-time": 30}
TIERS = ((0.10, 1.5), (0.20, 1.2), (0.35, 1.0))


class World(Transparent):  # the web is outside the application, so its `now` is not a date that the answer reads
    def __init__(self, path, name, seed, questions, pages_move):
        history, chance = load_history(path), random.Random(f"{name} {seed}")
        first = [key for key in sorted(history.keys) if history.keys[key].times[0] == history.start]
        keys = chance.sample(first, min(KEYS, len(first)))
        self.timelines, self.pages_move = [history.keys[key] for key in keys], pages_move
        self.numbers = {WORDING[name].format(key): number for number, key in enumerate(keys)}
        end = min(history.end, history.start + GAPS * history.usual_gap())
        moments = sorted(chance.uniform(history.start, end) for _ in range(questions))
        asked = chance.choices(list(self.numbers), [1 / rank for rank in range(1, len(keys) + 1)], k=questions)
        self.requests, self.now, self.counts = list(zip(moments, asked, strict=True)), history.start, Counter()

    def changes(self, number):
        return bisect_right(self.timelines[number].times, self.now) - 1

    def results(self, question):
        numbers = [(self.numbers[question] + step) % len(self.timelines) for step in range(RESULTS)]
        return [f"/{number}/{self.changes(number) // MOVES_EVERY if self.pages_move else 0}" for number in numbers]

    def text(self, path):
        number, edition = map(int, path.split("/")[1:])
        last = (edition + 1) * MOVES_EVERY - 1 if self.pages_move else math.inf
        return f"The record reads {self.timelines[number].values[min(self.changes(number), last)]}."

    def search(self, question):
        self.counts["searches"] += 1
        return self.results(question)

    def play(self, ask):
        """`ask` returns the texts that its answer was made from. The first is the answer."""
        for moment, question in self.requests:
            self.now = moment
            given, true = ask(question), [self.text(path) for path in self.results(question)]
            self.counts.update(questions=1, stale=given[0] != true[0], drifted=given != true)
        return self.counts


class Handler(BaseHTTPRequestHandler):
    wbufsize = -1

    def do_GET(self):
        world = self.server.world
        world.counts["requests"] += 1
        advert, text = f'<div class="ad">Offer {world.now // HOUR}</div>', world.text(self.path)
        body = f"<html><body>{advert}<main><p>{text}</p></main></body></html>".encode()
        etag = f'"{crc32(body)}"'
        is_same = self.headers["If-None-Match"] == etag
        self.send_response_only(304 if is_same else 200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("ETag", etag)
        self.end_headers()
        self.wfile.write(b"" if is_same else body)


def ladder(world, **options):
    def answer(question, pages):
        world.counts["model calls"] += 1
        return [page.text for page in pages]

    def search(question):
        return [f"http://127.0.0.1:{site.server_port}{path}" for path in world.search(question)]

    def ask(question):
        clock.advance(max(world.now - clock(), 0))
        return ask_web(question)

    clock = FakeClock(world.now)
    with HTTPServer(("127.0.0.1", 0), Handler) as site, useby.Cache("memory://", ledger=None, clock=clock) as cache:
        site.world = world
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        ask_web = web_ladder(cache, search, answer, model="m", prompt="p", allow="127.0.0.1", **options)
        try:
            return world.play(ask)
        finally:
            site.shutdown()


def by_lifetimes(world, lifetimes_of):
    """Three tiers, each a plain TTL cache."""
    answers, lists, pages = {}, {}, {}

    def through(table, key, lifetime, make):
        if key not in table or world.now - table[key][0] >= lifetime:
            table[key] = world.now, make(key)
        return table[key][1]

    def download(path):
        world.counts["requests"] += 1
        return world.text(path)

    def answer(question):
        _, of_lists, of_pages = lifetimes_of(question)
        world.counts["model calls"] += 1
        return [through(pages, path, of_pages, download) for path in through(lists, question, of_lists, world.search)]

    return world.play(lambda question: through(answers, question, lifetimes_of(question)[0], answer))


def class_rule(question):
    return [-math.log2(1 - budget) * HALF_LIVES[classify(question)] / multiplier for budget, multiplier in TIERS]


def one_ttl(seconds, _):
    return [seconds] * 3


POLICIES = {
    "Ladder": ladder,
    "Ladder, min_confidence=0.9 (no risk)": partial(ladder, min_confidence=0.9),
    "Ladder, urls_confidence=0.8 (no risk)": partial(ladder, urls_confidence=0.8),
    "FreshCache's class rule": partial(by_lifetimes, lifetimes_of=class_rule),
    "TTL of an hour": partial(by_lifetimes, lifetimes_of=partial(one_ttl, HOUR)),
    "TTL of a day": partial(by_lifetimes, lifetimes_of=partial(one_ttl, DAY)),
}


def run(policy, *world):
    return POLICIES[policy](World(*world))


def cells(counts):
    asked = counts["questions"]
    shares = [asked - counts["searches"], counts["stale"], counts["drifted"], asked - counts["model calls"]]
    return [*(f"{count / asked:.1%}" for count in shares), f"{counts['requests'] / asked:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--questions", type=int, default=1_000, help="for each history")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    paths = {name: next(given.data.glob(f"timeline_{name}.jsonl*"), None) for name in WORDING}
    if missing := [name for name, path in paths.items() if path is None]:
        raise SystemExit(f"There is no timeline_{missing[0]}.jsonl in {given.data}.")
    print(machine(), end="\n\n")
    columns = ["Searches saved", "Stale answers", "Any page differs", "Model calls saved", "Requests a question"]
    with ProcessPoolExecutor(2) as pool:
        for title, pages_move, left_out in (("Pages stay", False, "urls_"), ("Pages move", True, "min_")):
            policies = [policy for policy in POLICIES if left_out not in policy]
            jobs = {
                (policy, name): pool.submit(run, policy, path, name, given.seed, given.questions, pages_move)
                for policy in policies
                for name, path in paths.items()
            }
            totals = {policy: sum((jobs[policy, name].result() for name in paths), Counter()) for policy in policies}
            rows = [[policy, *cells(counts)] for policy, counts in totals.items()]
            rows += [[f"Ladder, {name} alone", *cells(jobs["Ladder", name].result())] for name in paths]
            print_table([title, *columns], rows)
            ours = totals["Ladder"]
            is_met = ours["searches"] <= 0.2 * ours["questions"] and ours["stale"] <= 0.02 * ours["questions"]
            print(f"80% of searches saved with at most 2% stale: {verdict(is_met)}.\n")


if __name__ == "__main__":
    main()
