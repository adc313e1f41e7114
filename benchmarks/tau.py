"""Replays the tool calls of recorded tau-bench conversations through useby, and through a plain TTL cache.

    python benchmarks/tau.py --data FOLDER [--quick]

FOLDER holds tau_airline.jsonl and tau_retail.jsonl, gzipped or not: one conversation a line, with its `messages` in
OpenAI's format. The traces are by Sierra (sierra-research/tau-bench) and Microsoft (microsoft/AgentRx), both MIT.
A source returns what was recorded at that step, so a hit that differs from it is a wrong result.
"""

import argparse
import gzip
import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import machine, print_table

import useby
from useby.testing import FakeClock

LIFETIME = 3600
SECONDS_PER_CALL = 10  # the traces have no times
NO_DATABASE = {"think", "calculate", "transfer_to_human_agents"}

# A cancellation does not name its flights, so every search is under one tag.
_USER, _ORDER, _RESERVATION = "user:{call[user_id]}", "order:{call[order_id]}", "reservation:{call[reservation_id]}"
READS = {
    "get_user_details": [_USER],
    "get_reservation_details": [_RESERVATION],
    "search_direct_flight": ["seats"],
    "search_onestop_flight": ["seats"],
    "list_all_airports": [],
    "find_user_id_by_email": [],
    "find_user_id_by_name_zip": ["addresses"],
    "get_order_details": [_ORDER],
    "get_product_details": [],
    "list_all_product_types": [],
}
WRITES = {
    "book_reservation": [_USER, "seats"],
    "cancel_reservation": [_RESERVATION, "seats"],
    "update_reservation_flights": [_RESERVATION, "seats"],
    "update_reservation_baggages": [_RESERVATION],
    "update_reservation_passengers": [_RESERVATION],
    "send_certificate": [_USER],
    "cancel_pending_order": [_ORDER],
    "exchange_delivered_order_items": [_ORDER],
    "return_delivered_order_items": [_ORDER],
    "modify_pending_order_items": [_ORDER],
    "modify_pending_order_payment": [_ORDER],
    "modify_pending_order_address": [_ORDER],
    "modify_user_address": [_USER, "addresses"],
}


def is_success(result):
    return not result.startswith("Error")


def conversations_in(folder, name):
    """Each conversation's database calls, as name, arguments and result."""
    path = next((path for path in (folder / f"{name}.jsonl.gz", folder / f"{name}.jsonl") if path.exists()), None)
    if path is None:
        raise SystemExit(f"There is no {name}.jsonl or {name}.jsonl.gz in {folder}.")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        for line in filter(str.strip, lines):
            messages = json.loads(line)["messages"]
            calls = [call["function"] for message in messages for call in message.get("tool_calls") or ()]
            results = [message["content"] for message in messages if message["role"] == "tool"]
            # Call ids repeat, so calls and results are paired by their order.
            steps = [step for step in zip(calls, results, strict=True) if step[0]["name"] not in NO_DATABASE]
            if unknown := {call["name"] for call, _ in steps} - READS.keys() - WRITES.keys():
                raise SystemExit(f"{path} calls tools that have no contract here: {', '.join(sorted(unknown))}.")
            yield [(call["name"], json.loads(call["arguments"]), result) for call, result in steps]


class Source:
    def __init__(self):
        self.recorded, self.calls = "", 0

    def __call__(self):
        self.calls += 1
        return self.recorded


class WithContracts:
    def __init__(self, cache, source):
        def tool(call):
            return source()

        def get_user(call):
            """A write to an order or a reservation may refund its owner, whom its arguments do not name."""
            if is_success(result := source()):
                user = json.loads(result)
                useby.depends_on(*(f"order:{number}" for number in user.get("orders", ())))
                useby.depends_on(*(f"reservation:{number}" for number in user.get("reservations", ())))
            return result

        self._cache, self._written = cache, set()
        terms = {"volatility": "hours-fresh", "ttl": LIFETIME, "store_if": is_success, "versions": {"source": 1}}
        self._tools = {
            name: cache.tool(name=name, reads=tags, **terms)(get_user if name == "get_user_details" else tool)
            for name, tags in READS.items()
        }
        self._tools |= {name: cache.action(name=name, writes=tags)(tool) for name, tags in WRITES.items()}

    def call(self, name, arguments):
        self._written |= {tag.format(call=arguments) for tag in WRITES.get(name, ())}
        result = self._tools[name](arguments)
        if name == "book_reservation" and is_success(result):
            self._written.add(f"reservation:{json.loads(result)['reservation_id']}")
        return result

    def undo_writes(self):
        self._cache.invalidate(*self._written)
        self._written.clear()

    def empty(self):
        self._cache.bump()


class PlainTTL:
    def __init__(self, clock, source):
        self._clock, self._source = clock, source
        self._kept, self._after_a_write = {}, None

    def call(self, name, arguments):
        if name in WRITES:
            self._after_a_write = self._after_a_write or []
            return self._source()
        key = name, json.dumps(arguments, sort_keys=True)
        if key in self._kept and self._clock() < self._kept[key][0]:
            return self._kept[key][1]
        if is_success(result := self._source()):
            self._kept[key] = self._clock() + LIFETIME, result
            if self._after_a_write is not None:
                self._after_a_write.append(key)
        return result

    def undo_writes(self):
        """The reset is the benchmark's doing, so it is not held against this cache."""
        for key in self._after_a_write or ():
            self._kept.pop(key, None)
        self._after_a_write = None

    def empty(self):
        self._kept.clear()


@dataclass
class Score:
    reads: int = 0
    hits: int = 0
    wrong: int = 0

    def cells(self):
        return [f"{self.hits:,} ({self.hits / max(self.reads, 1):.1%})", self.wrong]


def replay(conversations, cache, source, clock, *, is_shared):
    score = Score()
    for steps in conversations:
        for name, arguments, recorded in steps:
            clock.advance(SECONDS_PER_CALL)
            source.recorded, calls_before = recorded, source.calls
            score.wrong += cache.call(name, arguments) != recorded
            score.hits += source.calls == calls_before
            score.reads += name in READS
        cache.undo_writes()  # tau-bench resets its database after each conversation
        if not is_shared:
            cache.empty()
    return score


def compare(conversations, *, is_shared):
    source, clock = Source(), FakeClock()
    with TemporaryDirectory() as folder, useby.Cache(f"sqlite:///{folder}", clock=clock, contract=None) as cache:
        ours = replay(conversations, WithContracts(cache, source), source, clock, is_shared=is_shared)
    return ours, replay(conversations, PlainTTL(clock, source), source, clock, is_shared=is_shared)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--quick", action="store_true", help="only the first 20 conversations")
    options = parser.parse_args()
    print(f"{machine()}; useby from {Path(useby.__file__).parent}\n")
    rows, wrong = [], 0
    for name in ("tau_airline", "tau_retail"):
        conversations = list(conversations_in(options.data, name))[: 20 if options.quick else None]
        for sharing, is_shared in (("one for each conversation", False), ("shared", True)):
            ours, theirs = compare(conversations, is_shared=is_shared)
            rows.append([f"{name} ({len(conversations)})", sharing, f"{ours.reads:,}", *ours.cells(), *theirs.cells()])
            wrong += ours.wrong
    print_table(["Conversations", "Cache", "Reads", "useby saved", "useby wrong", "TTL saved", "TTL wrong"], rows)
    if wrong:
        raise SystemExit(f"{wrong} of useby's hits differed from the recorded result.")


if __name__ == "__main__":
    main()
