"""Records every tau-bench airline conversation as a run, replays each, and weighs the ledger.

    python benchmarks/ledger_tau.py --data FOLDER

FOLDER holds tau_airline.jsonl, gzipped or not: one conversation a line, with its `messages` in OpenAI's format.
The traces are by Sierra (sierra-research/tau-bench, MIT). Each assistant message is one model call, whose argument is
the whole conversation so far, and each tool message is one tool call or action.
"""

import argparse
import gzip
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tau import WRITES
from timing import duration, machine, print_table, verdict

import useby
from useby.testing import FakeClock


class Agent:
    """Its model and tools say what the trace says, or, once it is offline, nothing."""

    def __init__(self, cache, *, is_offline=False):
        self._next = None
        self.steps = self.raw_bytes = 0

        def source(request):
            if is_offline:
                raise SystemExit("The replay reached a source.")
            return self._next

        same = {"versions": {"source": 1}}
        self._model = cache.answer(name="chat", volatility="real-time", model="gpt-4o", prompt="", **same)(source)
        self._tool = lambda name: (
            cache.action(name=name) if name in WRITES else cache.tool(name=name, volatility="real-time", **same)
        )(source)
        self._tools = {}

    def converse(self, messages, clock):
        """All that the agent saw: each value, its id and its label."""
        history, calls, seen = [], [], []
        for message in messages:
            clock.advance(10)
            if message["role"] == "assistant":
                self._next, function, request = message, self._model, history
                calls += [call["function"] for call in message.get("tool_calls") or ()]
            elif message["role"] == "tool":
                call = calls.pop(0)  # call ids repeat, so calls and results are paired by their order
                if call["name"] not in self._tools:
                    self._tools[call["name"]] = self._tool(call["name"])
                self._next, function = message["content"], self._tools[call["name"]]
                request = json.loads(call["arguments"])
            else:
                history.append(message)
                continue
            result = function.result(request)
            seen.append((result.data, result.cache_id, result.for_model()))
            self.steps += 1
            self.raw_bytes += json_bytes(request) + json_bytes(result.data)
            history.append(result.data if message["role"] == "assistant" else message | {"content": result.data})
        return history, seen


def json_bytes(value):
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


def conversations_in(folder):
    path = next(iter(sorted(folder.glob("tau_airline.jsonl*"))), None)
    if path is None:
        raise SystemExit(f"There is no tau_airline.jsonl or tau_airline.jsonl.gz in {folder}.")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        return [json.loads(line)["messages"] for line in filter(str.strip, lines)]


def each_in(block, agent, conversations, clock):
    started, outcomes = time.perf_counter(), []
    for number, messages in enumerate(conversations):
        with block(number):
            outcomes.append(agent.converse(messages, clock))
    return outcomes, time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    conversations, clock = conversations_in(parser.parse_args().data), FakeClock()
    with TemporaryDirectory() as folder:
        settings = {"ledger": f"sqlite:///{folder}", "contract": None, "clock": clock}
        with useby.Cache("memory://", **settings) as cache:
            recorded, recording = each_in(cache.run, agent := Agent(cache), conversations, clock)
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        clock.advance("30d")
        with useby.Cache("memory://", deploy="later", **settings) as cache:
            replayed, replaying = each_in(cache.replay, Agent(cache, is_offline=True), conversations, clock)
    same = sum(
        then == now and now[0] == trace for then, now, trace in zip(recorded, replayed, conversations, strict=True)
    )
    transcripts = sum(map(json_bytes, conversations))
    print(f"{machine()}\n")
    print_table(
        ["What", "Measured"],
        [
            ["Replayed identically", f"{same} of {len(conversations)}, {verdict(same == len(conversations))}"],
            ["Steps", f"{agent.steps:,}"],
            ["Recording, and replay", f"{duration(recording)}, {duration(replaying)}"],
            ["The ledger's file", f"{size / 1e6:.1f} MB"],
            ["Every request and result, as JSON", f"{agent.raw_bytes / 1e6:.1f} MB ({size / agent.raw_bytes:.2f}x)"],
            ["The transcripts alone, as JSON", f"{transcripts / 1e6:.1f} MB ({size / transcripts:.2f}x)"],
        ],
    )


if __name__ == "__main__":
    main()
