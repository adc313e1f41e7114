"""Tokens prefilled and time to first token on a llama.cpp server, with and without `Conversation`.

    llama-server --model MODEL.gguf --ctx-size 8192 --parallel 1 --cache-ram 0
    python benchmarks/prefill.py --data FOLDER --server http://127.0.0.1:8080 [--requests 3]

It sends the first requests of the shortest coding trace, in ChatML, and asks for one token.
"""

import argparse
import json
import time
import urllib.request
from pathlib import Path

from timing import duration, print_table

from useby.context import Conversation


def chatml(request):
    turns = [("system", json.dumps(request["tools"]))] if "tools" in request else []
    for message in request["messages"]:
        calls = [json.dumps(call["function"]) for call in message.get("tool_calls") or ()]
        turns.append((message["role"], "\n".join([message["content"] or "", *calls])))
    return "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns) + "<|im_start|>assistant\n"


def complete(server, prompt):
    body = json.dumps({"prompt": prompt, "n_predict": 1, "cache_prompt": True}).encode()
    began = time.perf_counter()
    with urllib.request.urlopen(f"{server}/completion", body) as reply:
        return json.load(reply)["timings"]["prompt_n"], time.perf_counter() - began


def run(server, messages, count, has_clock, prepare):
    complete(server, "Forget the last prompt.")
    ends = [at for at, message in enumerate(messages) if message["role"] == "assistant"][:count]
    for minute, end in enumerate(ends):
        clock = f"The current time is 2027-01-02 10:{minute:02}:30.\n" if has_clock else ""
        system = {"role": "system", "content": clock + messages[0]["content"]}
        yield complete(server, chatml(prepare({"model": "local", "messages": [system, *messages[1:end]]})))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--server", required=True)
    parser.add_argument("--requests", type=int, default=3, choices=range(2, 8))
    arguments = parser.parse_args()
    with (Path(arguments.data) / "coding_swe_agent.jsonl").open(encoding="utf-8") as file:
        messages = min((json.loads(line)["messages"] for line in file), key=len)
    rows = []
    for title, has_clock, prepare in (
        ("A clock in the system prompt, as it is", True, dict),
        ("No clock, as it is", False, dict),
        ("A clock, with `Conversation`", True, Conversation("openai-chat").prepare),
    ):
        tokens, times = zip(*run(arguments.server, messages, arguments.requests, has_clock, prepare), strict=True)
        each = ", ".join(map(str, tokens))
        rows.append([title, f"{sum(tokens):,}", each, duration(times[0]), duration(sum(times[1:]) / len(times[1:]))])
    print_table(["Prompt", "Tokens prefilled", "By request", "First token, first request", "Later, mean"], rows)


if __name__ == "__main__":
    main()
