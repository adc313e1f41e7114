"""Compaction at ingestion, and recovery."""

import json
import re

import pytest
from context.histories import FORMATS, ids_in, outputs, recovered, request, source, step
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

import useby
from useby.context import RECOVERY_TOOL, Conversation
from useby.context.conversation import NOT_FOUND

LOG = "\n".join(f"INFO worker {n} handled batch {n * 7}" for n in range(3000))
BASH = ("bash", {"command": "make test"})


def shown(name, arguments, output, said="", asked="Go.", format="openai-chat", **options):
    events = [("user", asked), step(name, arguments, output, said)]
    return outputs(Conversation(format, **options).prepare(request(format, events)))[0]


def is_in_order(short, original):
    rest = iter(original)
    bare = re.sub(r"\[(?:…|… as above|Cut: .*|A record .*)\]|\[… | …\]|^\[\d+\]$|\s", "", short, flags=re.M)
    return all(letter in rest for letter in bare)


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_is_marked_and_comes_back_whole(format):
    conversation, events = Conversation(format), [("user", "Go."), step(*BASH, LOG)]
    assert RECOVERY_TOOL in json.dumps(conversation.prepare(request(format, events[:1]))["tools"])
    (short,) = outputs(conversation.prepare(request(format, events)))
    (id,) = ids_in(short)
    assert len(short) < 1_000
    assert is_in_order(short, LOG)
    assert recovered(conversation, format, f"id={id}]") == LOG
    assert recovered(conversation, format, "0" * 12) == NOT_FOUND
    # Even if whoever answered the call had lost it.
    events.append(step(RECOVERY_TOOL, {"id": id}, NOT_FOUND))
    assert outputs(Conversation(format).prepare(request(format, events))) == [short, LOG]


def test_a_result_stays_whole_when_the_server_holds_its_call_which_may_be_a_recovery():
    result = {"type": "function_call_output", "call_id": "1", "output": LOG}
    assert outputs(Conversation("openai-responses").prepare({"previous_response_id": "a", "input": [result]})) == [LOG]


def test_originals_are_shared_within_a_tenant_and_principal_only(cache):
    own, other = Conversation("anthropic", cache=cache), Conversation("anthropic", cache=cache)
    with cache.scope(tenant="acme", principal="ada"):
        (id,) = ids_in(outputs(own.prepare(request("anthropic", [step(*BASH, LOG + "\ud800")])))[0])
        assert recovered(other, "anthropic", id) == LOG + "\ud800"
    for scope in ({"tenant": "rival", "principal": "ada"}, {"tenant": "acme", "principal": "bob"}, {}):
        with cache.scope(**scope):
            assert recovered(own, "anthropic", id) == recovered(other, "anthropic", id) == NOT_FOUND
    cache.clear()
    with cache.scope(tenant="acme", principal="ada"):
        assert recovered(other, "anthropic", id) == NOT_FOUND
        assert recovered(own, "anthropic", id) == LOG + "\ud800"


def test_a_store_that_is_down_changes_nothing(tmp_path):
    (tmp_path / "file").touch()
    with useby.Cache(f"sqlite:///{tmp_path / 'file' / 'store'}") as cache:
        conversation, given = Conversation("anthropic", cache=cache), request("anthropic", [step(*BASH, LOG)])
        sent = conversation.prepare(given)
        assert sent == Conversation("anthropic").prepare(given)
        assert recovered(conversation, "anthropic", ids_in(outputs(sent)[0])[0]) == LOG


def test_a_failure_in_the_middle_of_a_log_stays():
    lines = LOG.split("\n")
    lines[1500:1500] = ["\x1b[31mERROR order 88123 was refused\x1b[0m", "ValueError: no such sku"]
    assert "ERROR order 88123 was refused\nValueError: no such sku" in shown(*BASH, "\r\n".join(lines))


def test_a_listing_keeps_the_function_that_was_sought_and_the_names_of_the_rest():
    short = shown("read_file", {"path": "a.py"}, source("tax"), "", "tax_step_20 is wrong.")
    body = "\n".join(line.partition("\t")[2] for line in source("tax").split("\n")[80:83])
    assert body in re.sub(r"\n\[\d+\]", "", short)
    assert all(f"tax_step_{number}" in short for number in range(40))
    for number, line in re.findall(r"^\[(\d+)\]\n(.*)", short, flags=re.M):
        assert source("tax").split("\n")[int(number) - 1].partition("\t")[2] == line


def test_a_tables_ids_are_not_taken_for_line_numbers():
    table = "\n".join(f"  {number} | customer{number} | paid" for number in range(100, 140))
    assert shown("query", {"sql": "select * from orders"}, table) == table


def test_json_loses_its_spaces_and_nothing_else():
    record = '{"note": "a  \\" b: ", "price": 1.10, "big": 12345678901234567890, "pad": "%s"}' % ("x" * 400)
    tight = record.replace('", "', '","').replace('": ', '":').replace(', "', ',"')
    assert shown("get_order", {}, record) == tight
    assert shown("get_order", {}, f"{record}\n[as of today]") == f"{tight}\n[as of today]"


def test_records_alike_give_their_keys_once():
    flights = [{"flight_number": f"HAT{n}", "prices": {"economy": n, "business": 2 * n}} for n in range(20)]
    short = shown("search", {}, json.dumps([*flights, {"flight_number": "X", "cancelled": True}]))
    assert short.startswith('[{"flight_number":"HAT0","prices":{"economy":0,"business":0}},{"HAT1",{1,2}},')
    assert '{"HAT19",{19,38}},{"flight_number":"X","cancelled":true}]' in short


def test_a_page_loses_its_tags_but_a_file_keeps_them():
    page = "<html><head><style>%s</style></head><body><p>Open <a href='/hours'>daily</a></p></body></html>" % (
        "b{}" * 99
    )
    assert shown("fetch", {"url": "https://a.example/i.html"}, page).startswith("Open  /hours daily\n[Cut")
    assert "<style>" in shown("read_file", {"path": "i.html"}, page)


def test_an_article_keeps_the_passage_that_was_asked_about():
    filler = [f"The council met again on day {n} and talked about the roads of the town. " for n in range(600)]
    filler[300] = "Its lighthouse was built by Edda Morn. "
    assert "Edda Morn" in shown("search", {"query": "who built the lighthouse"}, "".join(filler))
    assert shown("search", {}, "".join(filler[:50])) == "".join(filler[:50])


def test_repeats_become_references_and_a_rerun_shows_what_changed():
    run = "\n".join(f"case_{n} {'quick' if n % 2 else 'slow'} passed" for n in range(60))
    events = [step(*BASH, run), step(*BASH, run), step(*BASH, run.replace("case_30 slow passed", "case_30 skipped"))]
    conversation = Conversation("openai-chat")
    _, same, changed = outputs(conversation.prepare(request("openai-chat", events)))
    assert same.startswith("[Same as the output of call_0_0 above")
    assert recovered(conversation, "openai-chat", ids_in(same)[0]) == run
    assert "case_30 skipped" in changed


def test_what_people_and_the_model_say_is_never_shortened():
    sent = Conversation("openai-chat").prepare(request("openai-chat", [("user", LOG), ("assistant", LOG)] * 2, LOG))
    assert [message["content"] for message in sent["messages"]] == [LOG] * 5


@pytest.mark.parametrize("options", [{"keep_whole": ["bash"]}, {"compact": False}, {"detail": 10**4}])
def test_outputs_can_be_left_whole(options):
    assert shown(*BASH, LOG, **options) == LOG


def test_images_stay_and_an_sdks_own_messages_are_taken():
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 9_000}}
    sent = Conversation("anthropic").prepare(
        request("anthropic", [step(*BASH, [{"type": "text", "text": LOG}, image])])
    )
    assert sent["messages"][-1]["content"][0]["content"][1] == image

    given = request("openai-chat", [("user", "Go."), step(*BASH, LOG)])
    expected = Conversation("openai-chat").prepare(given)
    given["messages"][2] = ChatCompletionMessage.model_validate(given["messages"][2])
    assert Conversation("openai-chat").prepare(given) == expected


PIECES = [
    "\n",
    "\r\n",
    " ",
    "    7\t",
    "8:",
    "def f_x(a):",
    "a/b.py",
    "Error: x",
    "<p>",
    "</p>",
    "{",
    '"',
    "é",
    "word ",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(1, 30)), min_size=10, max_size=60), st.booleans())
def test_any_output_stays_in_order_never_grows_and_can_be_recovered(pieces, is_file):
    original = "".join(piece * count for piece, count in pieces)
    conversation, tool = Conversation("openai-chat"), ("read_file", {"path": "a.py"}) if is_file else BASH
    (short,) = outputs(conversation.prepare(request("openai-chat", [step(*tool, original)])))
    assert len(short) <= len(original)
    assert is_in_order(short, original)
    assert short == original or recovered(conversation, "openai-chat", ids_in(short)[0]) == original


def test_imports_over_several_lines_and_a_heading_that_names_the_file_again_go_first():
    imports = ["from shop import (", *(f"    Thing{letter}," for letter in "abcdefghijklmnopqrstuvwxyz"), ")"]
    code = ["def total(cart):", "    return sum(cart)"]
    listing = "\n".join(f"{number:6}\t{line}" for number, line in enumerate([*imports, *code], 1))
    short = shown("read_file", {"path": "shop/a.py"}, f"Here is the content of shop/a.py:\n{listing}")
    assert "\n".join(code) in short
    assert "    Thing" not in short
    assert "Here is" not in short
    assert "900 lines" in shown("read_file", {"path": "shop/a.py"}, f"shop/a.py has 900 lines:\n{listing}")


def test_more_detail_keeps_more():
    sizes = [len(shown("read_file", {"path": "a.py"}, source("tax"), detail=detail)) for detail in (0.5, 1, 4)]
    assert sizes[0] < sizes[1] < sizes[2] < len(source("tax"))


@pytest.mark.parametrize("detail", [0, -1, "2", True, float("nan"), float("inf")])
def test_a_bad_detail_is_named(detail):
    with pytest.raises(useby.ContractError, match="detail is a number above zero"):
        Conversation("anthropic", detail=detail)


PYTEST_LOG = "\n".join(
    [
        *(f"tests/a.py::test_{n} PASSED [ {n // 4}%]" for n in range(400)),
        'FAILED tests/a.py::test_tax - "é"',
        "1 failed",
    ]
)


@pytest.mark.parametrize("key", ["output", "stdout"])
def test_a_commands_output_is_slimmed_inside_its_json(key):
    wrapped = json.dumps({"returncode": 1, key: f"\ud800\n{PYTEST_LOG}", "seconds": 2.50})
    short = shown("shell", {"command": ["bash", "-lc", "pytest"]}, wrapped)
    assert short.startswith(f'{{"returncode":1,"{key}":')
    assert 'FAILED tests/a.py::test_tax - "é"\n1 failed' in short
    assert '"seconds":2.5}' in short
    assert len(short.encode()) < 500
    assert json.loads(shown("get_job", {}, json.dumps({key: PYTEST_LOG[:2000]}))) == {key: PYTEST_LOG[:2000]}


def test_tests_that_passed_go_unless_they_were_asked_about():
    short = shown("run_tests", {}, PYTEST_LOG, asked="Does test_123 pass?")
    assert "tests/a.py::test_123 PASSED" in short
    assert "test_tax" in short
    assert len(short) < 600


@pytest.mark.parametrize("call", [("read_file", {"path": "orders.CSV"}), ("bash", {"command": "cat orders.csv"})])
def test_a_file_of_records_or_settings_is_not_cut_like_a_log(call):
    table = "id,name,total\n" + "\n".join(f"{n},Customer {n},{n * 3}.50" for n in range(100))
    assert shown(*call, table) == table


CODE = [line.partition("\t")[2] for line in source("tax").split("\n")]


@pytest.mark.parametrize(
    ("tool", "gutter"),
    [
        (("Read", {"file_path": "/a.py"}), "{:6}→"),
        (("Read", {"file_path": "/a.py"}), "{}\t"),
        (("read", {"filePath": "a.py"}), "{:05}| "),
        (("read_file", {"path": "a.py"}), "{} | "),
        (("shell", {"command": ["bash", "-lc", "nl -ba a.py | sed -n '1,160p'"]}), "{:6}\t"),
        (("bash", {"command": "cd /repo && cat 'a.py' | head -200"}), ""),
    ],
)
def test_each_agents_way_to_read_keeps_the_sought_function_and_then_what_is_asked_for_again(tool, gutter):
    numbered = [gutter.format(number) + line for number, line in enumerate(CODE, 1)]
    events = [
        ("user", "tax_step_20 is wrong."),
        step(*tool, "\n".join(numbered)),
        step(*tool, "\n".join(numbered[8:48])),
    ]
    first, second = outputs(Conversation("openai-chat").prepare(request("openai-chat", events)))
    assert "\n".join(CODE[80:83]) in re.sub(r"\n\[\d+\]", "", first)
    assert CODE[21] not in first
    assert all(line in first + second for line in CODE[8:48])


@pytest.mark.parametrize(
    "heading",
    [
        "public static int round(int cents) {",
        "static long *round(long cents)\n{",
        "export const round = async (cents) => {",
        "func (t *Tax) round(cents int) int {",
    ],
)
def test_the_sought_function_is_found_in_other_languages(heading):
    body = "\n".join([heading, *(f"    cents = cents * {number} + 1;" for number in range(30)), "}"])
    listing = "\n".join([*CODE[:80], body, *CODE[80:]])
    assert body in shown("read_file", {"path": "a.src"}, listing, asked="`Tax.round()` is wrong.")


def test_a_second_look_is_noticed_inside_json():
    code = [line.replace("'", '"') for line in CODE if "def " not in line]
    reads = [step("shell", {"cmd": "cat a.py"}, json.dumps({"output": "\n".join(code[:end])})) for end in (120, 60)]
    sent = Conversation("openai-chat").prepare(request("openai-chat", [("user", "Go."), *reads]))
    assert all(line in "".join(outputs(sent)) for line in code[:60])


def test_a_short_file_that_the_user_named_stays_whole():
    code = "\n".join(CODE[:40])
    assert shown("read_file", {"path": "shop/a.py"}, code, asked="Tidy a.py, please.") == code
    assert shown("read_file", {"path": "shop/a.py"}, code, asked="Tidy b.py, please.") != code


@pytest.mark.parametrize("row", ["-rw-r--r-- 1 root root 4096 Mar  3 10:15 {}", "│   ├── {}", "{}"])
def test_a_directorys_listing_keeps_every_name(row):
    names = [f"{first}{second}{ending}" for first in "abcdefg" for second in "uvwxyz" for ending in ("docs", " b.py")]
    short = shown("bash", {"command": "cd src && ls -la"}, "\n".join(map(row.format, names)))
    assert all(name in short for name in names)
    assert short.count("root root") <= 2
