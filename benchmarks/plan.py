"""Scores the contract that `useby plan` drafts for tau-bench's tools.

    python benchmarks/plan.py --data FOLDER [--quick]

FOLDER is as for tau.py. The traces hold no descriptions, so the draft sees only each tool's name and the arguments
that it was called with. Each conversation is then replayed under the draft, and each hit compared with the record.
"""

import argparse
import gzip
import json
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from tau import READS, WRITES
from timing import print_table

import useby
from useby.integrations.plan import Described, draft
from useby.integrations.tools import Tool
from useby.testing import FakeClock

TYPES = {str: "string", int: "integer", bool: "boolean"}


def conversations(folder, name):
    path = next(folder.glob(f"{name}.jsonl*"), None)
    if path is None:
        raise SystemExit(f"There is no {name}.jsonl or {name}.jsonl.gz in {folder}.")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        for messages in (json.loads(line)["messages"] for line in lines if line.strip()):
            calls = [call["function"] for message in messages for call in message.get("tool_calls") or ()]
            results = [message["content"] for message in messages if message["role"] == "tool"]
            yield [(c["name"], json.loads(c["arguments"]), result) for c, result in zip(calls, results, strict=True)]


def describe(traces):
    seen = defaultdict(list)
    for steps in traces:
        for name, arguments, _ in steps:
            seen[name].append(arguments)
    for name, calls in seen.items():
        properties = {key: {"type": TYPES.get(type(value))} for call in calls for key, value in call.items()}
        required = [key for key in properties if all(key in call for call in calls)]
        yield Described(name, schema={"properties": properties, "required": required})


def replay(traces, described, contract):
    """Reads, hits and wrong hits. The clock stands still, so only the draft's tags can end an entry."""
    reads = hits = wrong = 0
    with useby.Cache("memory://", contract=contract, clock=FakeClock()) as cache:
        tools = {
            each.name: Tool(cache, each.name, each.schema, described_as=None, is_async=False) for each in described
        }
        for steps in traces:
            cache.clear()  # the database is reset for each conversation
            for name, arguments, recorded in steps:
                result = tools[name].call(arguments, lambda _, recorded=recorded: recorded)
                reads += name in READS
                hits += result.source == "cached"
                wrong += result.data != recorded
    return reads, hits, wrong


def score(folder, name, limit):
    traces = list(conversations(folder, name))[:limit]
    described = list(describe(traces))
    plan = draft(described)
    cacheable = {tool.name for tool in plan.tools if tool.volatility not in (None, "real-time")}
    actions = {tool.name for tool in plan.tools if tool.volatility is None}
    reads, writes = ({tool.name for tool in described} & known.keys() for known in (READS, WRITES))
    with TemporaryDirectory() as temporary:
        (contract := Path(temporary, "useby.toml")).write_text(plan.toml(), encoding="utf-8")
        calls, hits, wrong = replay(traces, described, contract)
    found = [f"{len(writes & actions)} of {len(writes)}", f"{len(reads & cacheable)} of {len(reads)}"]
    return [name, len(writes & cacheable), *found, f"{hits} of {calls:,}", wrong]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    print_table(
        ["Traces", "Writes drafted cacheable", "Writes found", "Reads drafted cacheable", "Hits", "Wrong hits"],
        [score(arguments.data, name, 20 if arguments.quick else None) for name in ("tau_airline", "tau_retail")],
    )
