"""What recorded agent traces cost with `Conversation`, beside provider caching alone, keep-last-N and a cap.

    python benchmarks/context.py --data FOLDER [--quick] [--only costs|times]

The provider is simulated from its published rules, with four characters to a token and no time between requests.
Only input is priced. The conversations of one trace share a cache, as they would share an account.
"""

import argparse
import gzip
import json
import re
import statistics
import time
from functools import cache, partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import context_styles
from timing import duration, machine, print_table, verdict

from useby.context import Conversation, PrefixDoctor, stabilise

# Model: the price of a cached read and of a write, and whether the cache resumes only at breakpoints.
PROVIDERS = {
    "claude-sonnet-4-5": (0.1, 1.25, True),
    "gpt-5.6": (0.1, 1.25, True),
    "gpt-5": (0.1, 1.0, False),
    "gpt-4o": (0.5, 1.0, False),
}
MINIMUM_TOKENS = 1_024
MESSAGE_CHARS = 16
RETENTION = 0.95
CAPS = (250, 500, 750, 1_000, 1_500, 2_000, 3_000, 4_000, 6_000, 8_000)
LAST_NS = (1, 2, 3, 5, 8, 12, 20)
DETAILS = (0.5, 0.75, 1, 2, 4, 12)
ALONE, ISOLATED, JOINED = "caching alone", "Coding, isolated", "Coding, joined"
RETENTIONS = ("Retention", "Of names that only a tool gave", "Of lines that an edit quotes")
WORD = re.compile(r"[A-Za-z0-9_./#-]{4,}")
NAME = re.compile(r"[_/]|\w\.\w|[a-z][A-Z]|\d")


class Bill(NamedTuple):
    costs: list[float]
    total: float
    retention: list[float]


def format_of(model):
    return "anthropic" if "claude" in model else "openai-chat"


@cache
def parsed(arguments):
    return json.loads(arguments)


def load(folder, name):
    path = next(Path(folder).glob(f"{name}.jsonl*"))
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def as_anthropic(messages):
    out = []
    for message in messages[1:]:
        if message["role"] == "tool":
            parts = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
        else:
            parts = [{"type": "text", "text": message["content"]}] if message["content"] else []
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], parsed(call["function"]["arguments"])
            parts.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
        out.append({"role": "assistant" if message["role"] == "assistant" else "user", "content": parts})
    return {"system": messages[0]["content"], "messages": out}


def request_for(model, messages):
    return {"model": model, **(as_anthropic(messages) if "claude" in model else {"messages": messages})}


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [str(value)]


def blocks(request):
    """The prompt as the provider sees it: each block's text, and whether it carries a breakpoint."""
    out = [(json.dumps(tool), False) for tool in request.get("tools", ())]
    for message in [{"content": request.get("system")}, *request["messages"]]:
        content = message["content"] or []
        for part in [{"text": content}] if isinstance(content, str) else content:
            text = (
                part.get("text") or part.get("content") or "\n".join([part.get("name", ""), *leaves(part.get("input"))])
            )
            out.append((text, "cache_control" in part or "prompt_cache_breakpoint" in part))
        for call in message.get("tool_calls") or ():
            out.append(("\n".join([call["function"]["name"], *leaves(parsed(call["function"]["arguments"]))]), False))
    return out


class Provider:
    def __init__(self, model):
        self.read, self.write, self.needs_marks = PROVIDERS[model]
        self.cached = set()

    def price(self, prompt, marks):
        key, size, ends = 0, 0, []
        for text, _ in prompt:
            key, size = hash((key, text)), size + (len(text) + MESSAGE_CHARS) / 4
            ends.append((key, size))
        marks = marks if self.needs_marks else range(len(prompt))
        reachable = {at for mark in marks for at in range(max(0, mark - 20), mark + 1)}
        hit = max((ends[at][1] for at in reachable if ends[at][0] in self.cached), default=0)
        stored = [ends[at] for at in marks if ends[at][1] >= MINIMUM_TOKENS]
        self.cached.update(key for key, _ in stored)
        written = max(hit, max((end for _, end in stored), default=0))
        return hit * self.read + (written - hit) * self.write + size - written


def capped(limit):
    def cut(text):
        return text if len(text) <= limit else f"{text[: limit // 2]}\n[cut]\n{text[-limit // 2 :]}"

    return lambda messages: [m | {"content": cut(m["content"])} if m["role"] == "tool" else m for m in messages]


def last(count):
    def mask(messages):
        old = set([at for at, message in enumerate(messages) if message["role"] == "tool"][:-count])
        return [m | {"content": "[omitted]"} if at in old else m for at, m in enumerate(messages)]

    return mask


def needs(messages):
    """For each reply: the names that its calls take from the history, those only a tool gave, and lines quoted."""
    said, given, found = "", "", {}
    for at, message in enumerate(messages):
        values = [leaf for c in message.get("tool_calls") or () for leaf in leaves(parsed(c["function"]["arguments"]))]
        if message["role"] == "assistant":
            names = {
                word.rstrip(".") for value in values for word in WORD.findall(value) if NAME.search(word.rstrip("."))
            }
            quoted = [value.replace("\n-", "\n") if value.startswith("*** Begin Patch") else value for value in values]
            lines = {line.strip() for value in quoted for line in value.split("\n") if len(line.strip()) > 20}
            found[at] = (
                [name for name in names if name in said or name in given],
                [name for name in names if name in given and name not in said],
                [line for line in lines if " " in line and line in given and line not in said],
            )
        if message["role"] == "tool":
            given += f"\n{message['content']}"
        else:
            said += "\n".join(["", message["content"] or "", *values])
    return found


def bill(conversations, models, trim=None, **options):
    """By model, each conversation's cost in uncached tokens; and the three retentions. The models share a format."""
    providers, costs = {model: Provider(model) for model in models}, {model: [] for model in models}
    kept, needed, first = [0, 0, 0], [0, 0, 0], models[0]
    for messages, wanted in conversations:
        conversation = Conversation(format_of(first), **options)
        for model in models:
            costs[model].append(0.0)
        for at, kinds in wanted.items():
            if trim is None:
                prompt = blocks(conversation.prepare(request_for(first, messages[:at])))
                marks = [index for index, (_, is_marked) in enumerate(prompt) if is_marked]
            else:  # a baseline has breakpoints after the system prompt, the first request, and at the end
                prompt = blocks(request_for(first, trim(messages[:at])))
                marks = [0, 1, len(prompt) - 1]
            for model in models:
                costs[model][-1] += providers[model].price(prompt, marks)
            view = "\n".join(text for text, _ in prompt) if kinds[0] or kinds[2] else ""
            for kind, items in enumerate(kinds):
                needed[kind] += len(items)
                kept[kind] += sum(item in view for item in items)
    retention = [have / need if need else 1.0 for have, need in zip(kept, needed, strict=True)]
    return {model: Bill(costs[model], sum(costs[model]), retention) for model in models}


def compare(conversations, models):
    """By model: useby's bill, and each baseline's."""
    policies = {ALONE: list} | {f"cap {n}": capped(n) for n in CAPS} | {f"last {n}": last(n) for n in LAST_NS}
    baselines = {model: {} for model in models}
    for _, group in groupby(models, format_of):
        alike = list(group)
        for name, trim in policies.items():
            for model, found in bill(conversations, alike, trim).items():
                baselines[model][name] = found
    return {model: (bill(conversations, [model])[model], baselines[model]) for model in models}


def best(baselines, family=""):
    """The cheapest that holds the retention."""
    fit = [name for name, found in baselines.items() if found.retention[0] >= RETENTION and name.startswith(family)]
    return min(fit, key=lambda name: baselines[name].total, default=ALONE)


def dearer_on(ours, alone):
    dearer = [a / b - 1 for a, b in zip(ours.costs, alone.costs, strict=True) if a > b]
    return f"{len(dearer)} of {len(ours.costs)}" + (f", by {max(dearer):.1%} at most" if dearer else "")


def print_costs(results):
    rows, retentions = [], []
    for trace, by_model in results.items():
        for model, (ours, baselines) in by_model.items():
            alone, rival = baselines[ALONE], baselines[best(baselines)]
            target, is_met = {
                ISOLATED: ("20% under the best", ours.total <= 0.8 * rival.total),
                JOINED: ("70% under caching alone", ours.total <= 0.3 * alone.total),
            }.get(trace, ("no dearer in total", ours.total <= alone.total))
            names = [best(baselines, family) for family in ("cap", "last")]
            rows.append(
                [
                    trace,
                    model,
                    f"{ours.total / alone.total - 1:+.1%}",
                    *(f"{baselines[name].total / alone.total - 1:+.1%} ({name})" for name in names),
                    f"{ours.total / rival.total - 1:+.1%}",
                    dearer_on(ours, alone),
                    f"{target}, {verdict(is_met and ours.retention[0] >= RETENTION)}",
                ]
            )
        ours, baselines = next(iter(by_model.values()))
        for name, found in (("useby", ours), (best(baselines), baselines[best(baselines)])):
            retentions.append([trace, name, *(f"{kept:.1%}" for kept in found.retention)])
    print("Cost against provider caching alone\n")
    header = ["Trace", "Prices", "useby", "Best cap", "Best keep-last", "useby against the best", "Dearer on", "Target"]
    print_table(header, rows)
    print_table(["Trace", "Policy", *RETENTIONS], retentions)


def print_details(traces, results, model):
    rows = []
    for detail in DETAILS:
        bills = {name: bill(traces[name], [model], detail=detail)[model] for name in (ISOLATED, JOINED)}
        costs = [f"{found.total / results[name][model][1][ALONE].total - 1:+.1%}" for name, found in bills.items()]
        rows.append([detail, *costs, *(f"{kept:.1%}" for kept in bills[ISOLATED].retention)])
    print(f"With more or less detail, at the prices of {model}\n")
    print_table(["`detail`", ISOLATED, JOINED, *RETENTIONS], rows)


def print_styles(model, packages):
    """These pick what they use at random, so more of it lies in long outputs than in a real agent's trace."""
    rows = []
    for style, each in context_styles.traces(packages).items():
        ours, baselines = compare([(messages, needs(messages)) for messages in each], [model])[model]
        alone, name = baselines[ALONE].total, best(baselines)
        costs = [f"{ours.total / alone - 1:+.1%}", f"{baselines[name].total / alone - 1:+.1%} ({name})"]
        costs.append(f"{ours.total / baselines[name].total - 1:+.1%}")
        rows.append([style, *costs, *(f"{kept:.1%}" for kept in ours.retention)])
    print(f"Made-up coding traces in other agents' styles, at the prices of {model}\n")
    print_table(["Style", "useby", "Best baseline", "useby against the best", *RETENTIONS], rows)


def print_overheads(conversations, results):
    """What is left of the dearer conversations when the prompt's clock, which never ticks there, is not moved."""
    rows = []
    for model, (_, baselines) in results.items():
        ours, alone = bill(conversations, [model], volatile=False)[model], baselines[ALONE]
        rows.append([model, f"{ours.total / alone.total - 1:+.1%}", dearer_on(ours, alone)])
    print("tau_airline with `volatile=False`\n")
    print_table(["Prices", "useby", "Dearer on"], rows)


def long_task(traces, tokens):
    """One task that never finishes, so that all of it is carried; and where it reaches this size."""
    steps, messages = [message for messages in traces for message in messages[2:]], traces[0][:2]
    for copy in range(tokens // 30_000 + 2):  # each copy is spelled differently, or it would all be cut as a repeat
        letter = chr(0xE0 + copy % 23) + "x" * (copy // 23) if copy else "e"
        messages += [m | {"content": (m["content"] or "").replace("e", letter)} for m in steps]
    sizes = accumulate(len(json.dumps(message, ensure_ascii=False)) / 4 for message in messages)
    return messages, next(at for at, size in enumerate(sizes) if size >= tokens)


def print_times(traces):
    rows = []
    for tokens in (100_000, 1_000_000):
        messages, start = long_task(traces, tokens)
        for model in ("claude-sonnet-4-5", "gpt-5.6", "gpt-5"):
            whole, format = request_for(model, messages), format_of(model)
            ends = [at - ("system" in whole) for at in range(start, start + 120) if messages[at]["role"] == "assistant"]
            requests = [whole | {"messages": whole["messages"][:end]} for end in ends]
            calls = {"`prepare`": lambda: Conversation(format, window=10 * tokens).prepare}  # noqa: B023
            if tokens == 100_000 and model == "claude-sonnet-4-5":
                calls["`stabilise`"] = partial(partial, stabilise, format)
                calls["`PrefixDoctor.observe`"] = lambda: partial(PrefixDoctor().observe, format)  # noqa: B023
            for name, make in calls.items():
                runs = [list(map(partial(cpu_seconds, make()), requests)) for _ in range(3 if tokens == 100_000 else 1)]
                cold, *times = (min(turn) for turn in zip(*runs, strict=True))
                median, high = statistics.median(times), statistics.quantiles(times, n=10)[-1]
                target = f"2 ms, {verdict(median < 2e-3)}" if (name, tokens) == ("`prepare`", 100_000) else ""
                rows.append([name, f"{tokens:,}", model, *map(duration, (median, high, cold)), target])
    print("CPU time for a new turn; at 100,000 tokens, each turn's quickest of three runs\n")
    print_table(["Call", "Tokens", "Model", "Median", "90th percentile", "From cold", "Target"], rows)


def cpu_seconds(call, request):
    began = time.thread_time()
    call(request)
    return time.thread_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", choices=["costs", "times"])
    arguments = parser.parse_args()
    models = list(PROVIDERS)[: 1 if arguments.quick else None]
    coding = [row["messages"] for row in load(arguments.data, "coding_swe_agent")]
    if arguments.only != "costs":
        print(f"{machine()}\n")
        print_times(coding)
    if arguments.only != "times":
        found = {ISOLATED: coding, JOINED: [coding[0] + [m for messages in coding[1:] for m in messages[1:]]]}
        for name in ("tau_airline", "tau_retail"):
            found[name] = [row["messages"] for row in load(arguments.data, name)][:: 8 if arguments.quick else 1]
        traces = {name: [(messages, needs(messages)) for messages in each] for name, each in found.items()}
        results = {name: compare(conversations, models) for name, conversations in traces.items()}
        print_costs(results)
        print_overheads(traces["tau_airline"], results["tau_airline"])
        print_details(traces, results, models[0])
        print_styles(models[0], context_styles.PACKAGES[: 1 if arguments.quick else None])


if __name__ == "__main__":
    main()
