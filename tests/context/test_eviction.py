"""Lifecycle eviction, and that the same history always gives the same bytes."""

import itertools
import json
import os
import random
import subprocess
import sys

import pytest
from context.histories import (
    FORMATS,
    assert_valid,
    history,
    ids_in,
    outputs,
    recovered,
    request,
    source,
    step,
    task,
    unmarked,
    walk,
)

from useby.context import Conversation, Pricing
from useby.context.providers import chars_in

NEXT = ("user", "Now fix the crash in shipping_main.py.")


def count_after(events, format="anthropic", **options):
    return len(outputs(Conversation(format, **options).prepare(request(format, events))))


@pytest.mark.parametrize("format", FORMATS)
def test_a_finished_task_leaves_at_once_and_can_be_fetched_back(format):
    conversation = Conversation(format)
    sent = conversation.prepare(request(format, [*task("tax"), NEXT]))
    assert_valid(sent)
    (stub,) = outputs(sent)
    assert stub.startswith("[12 finished steps removed")
    assert all(words in json.dumps(sent) for words in ("fix the bug in tax_main.py", "The bug in tax is fixed."))
    transcript = recovered(conversation, format, ids_in(stub)[0])
    assert all(source(f"tax{number}") in transcript for number in range(12))


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("Fixed.", "That did not work."),
        ("Fixed.", "Please add tests for tax3_step_4."),
        ("Fixed.", "Continue with the crash in shipping_main.py."),
        ("Fixed.", "Das klappt leider immer noch nicht."),
        ("Which account should I use?", "Use the account acct_7731."),
        (None, "Please hurry with the work, friend."),
    ],
)
def test_work_that_may_still_be_of_use_stays(answer, said):
    assert count_after([*task("tax")[:-1], *([("assistant", answer)] if answer else []), ("user", said)]) == 12


def test_a_step_that_the_new_request_names_stays():
    sent = Conversation("anthropic").prepare(
        request("anthropic", [*task("tax"), ("user", "New task: port tax/m9.py.")])
    )
    assert ["tax9_step_1" in output for output in outputs(sent)] == [True, False]


def test_nothing_leaves_unless_the_saving_repays_the_break():
    late = [("assistant", "Long words. " * 4_000)]
    events = [*task("tax")[:-1], *late, NEXT, ("assistant", "Yes."), ("user", "Go on.")]
    assert count_after(events, pricing=Pricing(read=0.1, write=1.25)) == 1
    events = [*task("tax"), ("user", "Go on."), *late, ("user", "Go on."), ("assistant", "Done."), NEXT]
    assert count_after(events, pricing=Pricing(read=0.1, write=1.25)) == 12
    assert count_after(events, pricing=Pricing(read=0.5, write=1.0)) == 1
    assert count_after([*task("tax", 2), NEXT]) == 2


@pytest.mark.parametrize("result", ["Saved.", "Error: no such text."])
def test_reads_that_a_write_outdated_go_first(result):
    reads = [step("read_file", {"path": f"{name}.py"}, source(name, 100)) for name in "abc"]
    events = [("user", "Go."), *reads, step("edit_file", {"path": "b.py"}, result), step("bash", {}, "x " * 3_000)]
    sent = Conversation("anthropic", compact=False, window=12_500).prepare(request("anthropic", events))
    assert outputs(sent)[1].startswith("[Outdated") == (result == "Saved.")
    assert outputs(sent)[-1] == "x " * 3_000


@pytest.mark.parametrize("format", FORMATS)
def test_the_window_is_held_with_few_breaks_and_nothing_lost(format):
    conversation, events, sent = Conversation(format, window=8_000), task("tax", 70)[:-1], []
    for end in range(1, len(events) + 1):
        sent.append(unmarked(history(prepared := conversation.prepare(request(format, events[:end])))))
        assert_valid(prepared)
        assert chars_in(prepared) < 8_000 * 4
    assert 1 <= sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(sent)) <= 14
    found = "".join(recovered(conversation, format, id) for output in outputs(prepared) for id in ids_in(output))
    assert all(source(f"tax{number}") in found for number in range(70))


def thinking(events, **more):
    given = request("anthropic", events, thinking={"type": "adaptive"} | more)
    for number, message in enumerate(given["messages"]):
        if message["role"] == "assistant":
            said = [{"type": "text", "text": message["content"]}] if isinstance(message["content"], str) else None
            message["content"] = [
                {"type": "thinking", "thinking": "Hm.", "signature": f"s{number}"},
                *(said or message["content"]),
            ]
    return given


def signatures(sent):
    return [part["signature"] for part in walk(sent) if "signature" in part]


def test_nothing_changes_before_a_thinking_block_that_stays():
    events = [*task("tax"), NEXT]
    assert len(outputs(Conversation("anthropic").prepare(thinking(events)))) == 12
    assert len(outputs(Conversation("anthropic", window=4_000).prepare(thinking(events[:-2])))) == 12

    short_of_room = Conversation("anthropic", window=4_000).prepare(thinking(events))
    assert (len(outputs(short_of_room)), signatures(short_of_room)) == (1, [])
    allowed = Conversation("anthropic").prepare(
        thinking(events, block_binding={"prefix_mismatch_behavior": "drop_block"})
    )
    assert (len(outputs(allowed)), signatures(allowed)) == (1, ["s23", "s25"])


def test_a_model_judges_once_and_other_processes_follow_it(cache):
    asked, events = [], [*task("tax"), ("user", "And that?")]

    def judge(task):
        asked.append(task.question())
        return "Yes." if len(asked) == 1 else "No."

    assert count_after(events, cache=cache, judge=judge) == count_after(events, cache=cache, judge=judge) == 1
    assert len(asked) == 1
    assert "And that?" in asked[0]
    assert count_after(events, judge=lambda task: 1 / 0) == 12


def wandering(seed):
    chance, events = random.Random(seed), []
    for number in range(4):
        events.append(("user", chance.choice([f"Please fix job_{number}.py.", "Go on."])))
        for _ in range(chance.randrange(9)):
            name, tool = f"m{chance.randrange(9)}", chance.choice(["read_file", "read_file", "edit_file", "bash"])
            calls = [(tool, {"path": f"{name}.py"}, source(f"{name}{n}", chance.choice([2, 60]))) for n in range(2)]
            events.append(("step", chance.choice(["", "Next."]), calls[: chance.randint(1, 2)]))
        events += chance.choice([[("assistant", "Done.")], [], [("user", "And hurry.")]])
    return events


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_growing_a_history_gives_the_same_as_starting_from_it(format, seed):
    events, conversation = wandering(seed), Conversation(format, window=5_000)
    for end in range(1, len(events) + 1):
        given = request(format, events[:end])
        assert_valid(grown := conversation.prepare(given))
        if end % 4 == 0 or end == len(events):
            assert json.dumps(grown) == json.dumps(Conversation(format, window=5_000).prepare(given))


def test_a_history_that_was_edited_in_place_is_noticed():
    conversation, given = Conversation("anthropic"), request("anthropic", task("tax", 2))
    conversation.prepare(given)
    given["messages"][2]["content"][0]["content"] = "Redacted."
    assert outputs(conversation.prepare(given))[0] == "Redacted."


def test_another_process_gives_the_same_bytes():
    given = request("anthropic", wandering(7))
    code = "import json, sys; from useby.context import *; "
    code += "print(json.dumps(Conversation('anthropic', window=5000).prepare(json.load(sys.stdin))))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    done = subprocess.run(
        [sys.executable, "-c", code], input=json.dumps(given), text=True, capture_output=True, env=environment
    )
    assert done.stdout.strip() == json.dumps(Conversation("anthropic", window=5_000).prepare(given))


async def test_aprepare_gives_the_same(cache):
    given = request("anthropic", wandering(1))
    assert await Conversation("anthropic", cache=cache).aprepare(given) == Conversation("anthropic").prepare(given)
