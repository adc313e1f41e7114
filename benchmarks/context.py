"""What recorded agent traces cost with `Conversation`, beside provider caching alone, keep-last-N and a cap.

    python benchmarks/context.py --data FOLDER [--quick]

The provider is simulated from its published rules, with four characters to a token and no time between requests.
Only input is priced. The conversations of one trace share a cache, as they would share an account.
"""

import argparse
import gzip
import json
import re
import statistics
import time
from pathlib import Path

from useby.context import Conversation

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
WORD = re.compile(r"[A-Za-z0-9_./#-]{4,}")
NAME = re.compile(r"[_/]|\w\.\w|[a-z][A-Z]|\d")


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
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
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
            out.append(
                ("\n".join([call["function"]["name"], *leaves(json.loads(call["function"]["arguments"]))]), False)
            )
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
        values = [
            leaf for c in message.get("tool_calls") or () for leaf in leaves(json.loads(c["function"]["arguments"]))
        ]
        if message["role"] == "assistant":
            names = {
                word.rstrip(".") for value in values for word in WORD.findall(value) if NAME.search(word.rstrip("."))
            }
            lines = {line.strip() for value in values for line in value.split("\n") if len(line.strip()) > 20}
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


def bill(conversations, model, trim=None, options=None):
    """Each conversation's cost in uncached tokens, and the three retentions. Conversations share one cache."""
    provider, costs, kept, needed = Provider(model), [], [0, 0, 0], [0, 0, 0]
    for messages, wanted in conversations:
        conversation = Conversation("anthropic" if "claude" in model else "openai-chat", **(options or {}))
        costs.append(0.0)
        for at, kinds in wanted.items():
            if trim is None:
                prompt = blocks(conversation.prepare(request_for(model, messages[:at])))
                marks = [index for index, (_, is_marked) in enumerate(prompt) if is_marked]
            else:  # a baseline has breakpoints after the system prompt, the first request, and at the end
                prompt = blocks(request_for(model, trim(messages[:at])))
                marks = [0, 1, len(prompt) - 1]
            costs[-1] += provider.price(prompt, marks)
            view = "\n".join(text for text, _ in prompt)
            for kind, items in enumerate(kinds):
                needed[kind] += len(items)
                kept[kind] += sum(item in view for item in items)
    return costs, [have / need if need else 1.0 for have, need in zip(kept, needed, strict=True)]


def compare(title, traces, models):
    conversations = [(messages, needs(messages)) for messages in traces]
    print(f"\n{title}: cost against provider caching alone; retention of names, tool-only names, quoted lines")
    for model in models:
        alone, _ = bill(conversations, model, lambda messages: messages)
        rows = {f"cap {limit}": bill(conversations, model, capped(limit)) for limit in CAPS}
        rows |= {f"last {count}": bill(conversations, model, last(count)) for count in LAST_NS}
        rows["caching alone"] = (alone, [1.0, 1.0, 1.0])
        ours = bill(conversations, model)

        def line(name, row, alone=alone):
            return f"{name:<16}{sum(row[0]) / sum(alone) - 1:+7.1%}  " + " ".join(f"{kept:6.1%}" for kept in row[1])

        dearer = [mine / theirs - 1 for mine, theirs in zip(ours[0], alone, strict=True) if mine > theirs]
        print(f"  {model}\n    {line('useby', ours)}   dearer on {len(dearer)} of {len(alone)}", end="")
        print(f", by at most {max(dearer):.1%}" if dearer else "")
        for kind, label in enumerate(("names", "tool-only names")):
            for family in ("cap", "last"):
                fit = [name for name in rows if rows[name][1][kind] >= RETENTION and name.startswith((family, "cach"))]
                best = min(fit, key=lambda name, rows=rows: sum(rows[name][0]))
                against = sum(ours[0]) / sum(rows[best][0]) - 1
                print(f"    {line(best, rows[best])}   best {family} at 95% of {label}; useby {against:+.1%}")


def time_prepare(traces):
    """One task that never finishes, so that nothing leaves and the whole history is carried."""
    steps = [message for messages in traces for message in messages[2:]]
    messages = traces[0][:2]
    for copy in range(4):  # each copy is spelled differently, or it would all be cut as a repeat
        messages += [m | {"content": (m["content"] or "").replace("e", "eéèê"[copy])} for m in steps]
    sizes = [len(json.dumps(message, ensure_ascii=False)) / 4 for message in messages]
    start = next(at for at in range(len(messages)) if sum(sizes[:at]) >= 100_000)
    print(f"\nprepare for a new turn, from 100,000 tokens ({start} messages) on: CPU time")
    for model in ("claude-sonnet-4-5", "gpt-5.6", "gpt-5"):
        conversation, times = Conversation("anthropic" if "claude" in model else "openai-chat"), []
        whole = request_for(model, messages)
        for at in range(start, start + 120):
            if messages[at]["role"] == "assistant":
                request = whole | {"messages": whole["messages"][: at - ("system" in whole)]}
                began = time.thread_time()
                conversation.prepare(request)
                times.append((time.thread_time() - began) * 1e3)
        median, high = statistics.median(times[1:]), statistics.quantiles(times[1:], n=10)[-1]
        print(f"  {model:<20}median {median:.2f} ms, 90th percentile {high:.2f} ms; from cold {times[0]:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    models = list(PROVIDERS)[: 1 if arguments.quick else None]
    coding = [row["messages"] for row in load(arguments.data, "coding_swe_agent")]
    compare("Coding tasks, isolated", coding, models)
    compare("Coding tasks, joined", [coding[0] + [m for messages in coding[1:] for m in messages[1:]]], models)
    for name in ("tau_airline", "tau_retail"):
        compare(name, [row["messages"] for row in load(arguments.data, name)][:: 8 if arguments.quick else 1], models)
    time_prepare(coding)


if __name__ == "__main__":
    main()
