"""Histories that are unusual but legal still give valid requests, and the same bytes."""

import copy
import json
import random

import pytest
from context.histories import (
    FORMATS,
    POLICY,
    assert_valid,
    call,
    history,
    ids_in,
    outputs,
    recovered,
    request,
    source,
    step,
    task,
    walk,
)
from openai.lib._parsing import validate_input_tools

from useby.context import RECOVERY_TOOL, Conversation
from useby.context.conversation import NOT_FOUND

NEXT = ("user", "Now fix the crash in shipping_main.py.")
CLOCK = f"Today is 2027-01-02.\n{POLICY}"


@pytest.mark.parametrize(
    ("format", "caller"),
    [
        ("anthropic", {"type": "code_execution_20250825", "tool_id": "s1"}),
        ("openai-responses", {"type": "program", "caller_id": "p1"}),
    ],
)
def test_a_result_that_the_models_own_program_reads_is_never_changed(format, caller):
    rows = json.dumps([{"id": number, "name": "x" * 20} for number in range(99)])
    given = request(format, [("user", "Go."), step("query", {}, rows)], CLOCK)
    next(item for item in walk(history(given)) if item.get("name") == "query")["caller"] = caller
    sent = Conversation(format).prepare(given)
    assert outputs(sent) == [rows]
    assert format != "anthropic" or [part["type"] for part in sent["messages"][-1]["content"]] == ["tool_result"]


def test_only_results_follow_a_providers_tool_that_is_still_running():
    given = request("anthropic", [("user", "Go."), step("query", {}, "3")], CLOCK)
    given["messages"][1]["content"].insert(0, {"type": "server_tool_use", "id": "s1", "name": "web_fetch", "input": {}})
    sent = Conversation("anthropic").prepare(given)
    assert [part["type"] for part in sent["messages"][-1]["content"]] == ["tool_result"]
    assert "2027-01-02" in sent["system"][-1]["text"]


def test_a_result_with_no_text_gains_none():
    found = [{"type": "tool_reference", "tool_name": "bash"}]
    sent = Conversation("anthropic").prepare(request("anthropic", [*task("tax")[:-1], step("finish", {}, found), NEXT]))
    assert sent["messages"][-2]["content"][0]["content"] == found
    assert "finished steps removed" in outputs(sent)[0]


def test_a_result_that_comes_late_stays_with_its_call():
    given = request("openai-responses", [*task("tax"), NEXT])
    given["input"].insert(12, {"type": "function_call_output", "call_id": "late", "output": "Done."})
    given["input"].insert(3, call("openai-responses", "late", "deploy", {}) | {"async": True})
    sent = Conversation("openai-responses").prepare(given)
    assert len(outputs(sent)) < 6
    assert [item["type"] for item in sent["input"] if item.get("call_id") == "late"] == [
        "function_call",
        "function_call_output",
    ]


def test_a_later_call_of_one_reply_keeps_that_replys_reasoning():
    given = request("openai-responses", [*task("tax"), NEXT])
    later = call("openai-responses", "last", "bash", {}) | {"id": "fc_1"}
    given["input"][-2:-2] = [later, {"type": "function_call_output", "call_id": "last", "output": "Done."}]
    sent = Conversation("openai-responses").prepare(given)
    assert [item["id"] for item in sent["input"] if "id" in item] == ["rs_call_12_0", "fc_1"]


def test_an_output_stays_while_a_later_one_points_back_to_it():
    text = "\n".join(f"The council met again and talked about the roads of the town on day {n}." for n in range(200))
    read = step("read_file", {"path": "a.md"}, text)
    runs = [step("bash", {"command": "make"}, "ok")] * 7

    def first_output(after):
        events = [("user", "Go."), read, step("edit_file", {"path": "a.md"}, "Saved."), after, *runs]
        return outputs(Conversation("openai-chat", detail=5).prepare(request("openai-chat", events)))[0]

    assert first_output(runs[0]).startswith("[Outdated")
    assert first_output(step("read_file", {"path": "a.md"}, f"{text}\nOne more line.")) == text


def test_the_recovery_tool_never_makes_a_request_one_that_is_refused():
    events = task("tax", 1)[:-1]
    full = Conversation("openai-chat").prepare(request("openai-chat", events, tools=[f"t{n}" for n in range(128)]))
    assert (len(full["tools"]), outputs(full)) == (128, [source("tax0")])

    stored = Conversation("openai-responses").prepare({"prompt": {"id": "pmpt_1"}, "input": "Hello."})
    assert "tools" not in stored

    given = request("openai-chat", events)
    for tool in given["tools"]:
        tool["function"]["strict"] = True
    tools = validate_input_tools(Conversation("openai-chat").prepare(given)["tools"])
    assert tools[-1]["function"]["name"] == RECOVERY_TOOL
    assert tools[-1]["function"]["parameters"]["additionalProperties"] is False


def mixture(format, seed):
    chance, events = random.Random(seed), []
    kind = "input_text" if format == "openai-responses" else "text"
    image = {"type": "input_image" if format == "openai-responses" else "image", "source": {"type": "url"}}

    def output():
        text = chance.choice(["", " ", "\ud800é\r\n" * 99, "[" * 999, source(f"m{chance.randrange(5)}", 70), POLICY])
        parts = [{"type": kind, "text": text or "."}, {"type": kind, "text": source("more", 9)}, image]
        return chance.choice([text, text, text, [], parts[:1], parts[:2], parts, parts[2:]])

    for number in range(5):
        events += [("user", chance.choice([f"New task: fix job_{number}.py.", "Go on."]))] * chance.randint(1, 2)
        for _ in range(chance.randrange(7)):
            tools = chance.choices(["read_file", "edit_file", "bash", RECOVERY_TOOL], k=chance.randint(1, 3))
            arguments = [{}, {"path": f"m{chance.randrange(3)}.py"}, {"command": ["ls", 1, None]}, {"path": None}]
            events.append(
                ("step", chance.choice(["", "So."]), [(t, chance.choice(arguments), output()) for t in tools])
            )
        events += chance.choice([[], [("assistant", "Done.")], [("assistant", "One."), ("assistant", "Two.")]])
    return events


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_any_mixture_is_valid_recoverable_and_the_same_from_cold(format, seed):
    events, window = mixture(format, seed), [3_000, 9_000, None][seed % 3]
    conversation = Conversation(format, window=window)
    for end in range(1, len(events) + 1):
        before = copy.deepcopy(given := request(format, events[:end], CLOCK))
        assert_valid(sent := conversation.prepare(given))
        assert given == before
    cold = Conversation(format, window=window)
    assert json.dumps(cold.prepare(given)) == json.dumps(sent)
    assert all(recovered(cold, format, id) != NOT_FOUND for output in outputs(sent) for id in ids_in(output))
