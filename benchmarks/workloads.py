"""Made-up inputs for timing: a coding agent's conversation, and the source of a large application."""

import json
import random
from pathlib import Path

WORDS = ["".join(random.Random(number).choices("etaoinshrdlu", k=3 + number % 7)) for number in range(3000)]
TOOLS = {"read_file": "path", "bash": "command"}


def lines(rng, count):
    return "\n".join(" ".join(rng.choices(WORDS, k=8)) for _ in range(count))


def turns(count):
    """Each turn's tool, its arguments, and about 2 KB of output. One in ten also has a new request from the user."""
    rng = random.Random(1)
    for number in range(count):
        tool = rng.choice(list(TOOLS))
        argument = f"src/{rng.choice(WORDS[:200])}.py" if tool == "read_file" else f"pytest -k {rng.choice(WORDS)}"
        request = lines(rng, 2) if number % 10 == 0 else None
        yield f"call_{number}", tool, {TOOLS[tool]: argument}, lines(rng, 36), request


def chat_request(count):
    messages = [{"role": "system", "content": "You edit code."}]
    for id, tool, arguments, output, request in turns(count):
        call = {"id": id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        if request:
            messages.append({"role": "user", "content": request})
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": id, "content": output})
    return {"model": "gpt-4o", "messages": messages}


def anthropic_request(count):
    messages = []
    for id, tool, arguments, output, request in turns(count):
        if request:
            messages.append({"role": "user", "content": request})
        call = {"type": "tool_use", "id": id, "name": tool, "input": arguments}
        result = {"type": "tool_result", "tool_use_id": id, "content": output}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return {"model": "claude-sonnet-4-5", "max_tokens": 1000, "system": "You edit code.", "messages": messages}


def gemini_request(count):
    contents = []
    for _, tool, arguments, output, request in turns(count):
        if request:
            contents.append({"role": "user", "parts": [{"text": request}]})
        result = {"function_response": {"name": tool, "response": {"output": output}}}
        contents.append({"role": "model", "parts": [{"function_call": {"name": tool, "args": arguments}}]})
        contents.append({"role": "user", "parts": [result]})
    return {"model": "gemini-2.5-flash", "contents": contents}


def bedrock_request(count):
    messages = [{"role": "user", "content": [{"text": "Fix the tests."}]}]
    for id, tool, arguments, output, _ in turns(count):
        call = {"toolUse": {"toolUseId": id, "name": tool, "input": arguments}}
        result = {"toolResult": {"toolUseId": id, "content": [{"text": output}]}}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    tools = [{"toolSpec": {"name": tool, "inputSchema": {"json": {"type": "object"}}}} for tool in TOOLS]
    return {"modelId": "amazon.nova-lite-v1:0", "messages": messages, "toolConfig": {"tools": tools}}


_MODULE = """
import logging
import os
import threading
from dataclasses import dataclass
{imports}

log = logging.getLogger(__name__)
lock = threading.Lock()
REGION = os.environ.get("SHOP_REGION_{number}", "eu")
RATES = {{"standard": 0.2, "reduced": 0.05}}
labels = ["kitchen", "garden"]


@dataclass
class Line:
    sku: str
    units: int = 1

    def total(self, price):
        return round(self.units * price * (1 + RATES["standard"]), 2)


class Service:
    limit = {number}

    def quote(self, sku):
        with lock:
            return min(Line(sku).total(9.99), self.limit)


service = Service()
"""
_FUNCTION = """

def step_{index}(sku):
    if not sku:
        log.warning("no product in %s", REGION)
        return [{calls}]
    return {{"sku": sku, "price": service.quote(sku), "label": labels[{index} % 2]}}
"""


def write_application(folder, name, modules):
    """A package whose `m0.step_0` can reach all of it: ten functions and two classes in each module."""
    package = Path(folder, name)
    package.mkdir()
    (package / "__init__.py").touch()
    for number in range(modules):
        children = [each for each in range(3 * number + 1, 3 * number + 4) if each < modules]
        text = _MODULE.format(number=number, imports="\n".join(f"from {name} import m{each}" for each in children))
        for index in range(10):
            calls = [f"step_{index + 1}(sku)"] if index < 9 else [f"m{each}.step_0(sku)" for each in children]
            text += _FUNCTION.format(index=index, calls=", ".join(calls))
        (package / f"m{number}.py").write_text(text)
