import json
import math
import shutil
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import apsw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import useby
from useby.cli import main
from useby.core.base.codec import ANY
from useby.core.ledger import Step
from useby.ledger import recordings
from useby.ledger.chain import digest_of
from useby.ledger.portable import from_document, to_document
from useby.ledger.replay import Replay
from useby.testing import FakeClock

FIXTURES = Path(__file__).with_name("fixtures")
URL = "sqlite:///store"


@pytest.fixture
def cli(monkeypatch, capsys):
    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["useby", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert bool(ended.value.code) == fails, out + err
        return err if fails else json.loads(out) if "--json" in arguments else out

    monkeypatch.setenv("USEBY_URL", URL)
    return run


class Agent:
    def __init__(self, cache):
        self.stock, self.words = 5, "We have"

        @cache.tool(volatility="hours-fresh", name="get", versions={})
        def get(sku):
            useby.cite("Warehouse")
            if sku == "?":
                raise KeyError(sku)
            return {"sku": sku, "units": self.stock, "price": Decimal("1.50"), "about": "A kettle. " * 60}

        self.get, self.cache = get, cache
        self.ask = cache.answer(volatility="hours-fresh", model="m", prompt="p", name="ask", versions={})(
            lambda sku: f"{self.words} {get(sku)['units']}."
        )
        self.buy = cache.action(name="buy", idempotency_key="{order}")(lambda order: ("bought", order))

    def session(self, sku="A"):
        outputs = [self.ask.labelled(sku), self.buy(1), self.get(sku)]
        self.cache.note("done")
        with pytest.raises(KeyError):
            self.get("?")
        return outputs


@pytest.fixture
def agent():
    with useby.Cache(URL) as cache:
        agent = Agent(cache)
        with cache.run("r"):
            agent.outputs = agent.session()
        yield agent


def test_runs_and_show(cli, agent):
    assert [(run["id"], run["steps"]) for run in cli("runs", "--json")] == [("r", 6)]
    assert "r " in cli("runs", "--since", "1h")
    assert cli("runs", "--tenant", "other") == "No runs.\n"
    text = cli("show", "r")
    for part in (
        'answer ask(sku="A")  [live',
        '    tool get(sku="A")',
        '= "We have 5."',
        'note "done"',
        "raised KeyError",
    ):
        assert part in text
    cache_id = cli("show", "r", "--json")["steps"][0]["cache_id"]
    shown = cli("show", cache_id, "--json")
    assert (shown["data"]["units"], shown["runs"], shown["sources"][0]["publisher"]) == (5, ["r"], "Warehouse")
    assert '"price": "1.50"' in cli("show", cache_id)
    assert "no run or snapshot" in cli("show", cache_id, "--tenant", "other", fails=True)


def test_recorded_text_cannot_drive_the_terminal(cli, agent):
    with agent.cache.run("odd\x1b[2J"):
        cache_id = agent.get.result("\x1b[2J\x9b\ud800").cache_id
    assert (cli("runs") + cli("show", "odd\x1b[2J") + cli("show", cache_id)).replace("\n", "").isprintable()


@pytest.mark.parametrize("command", ["runs", "show r", "diff a b", "export r", "verify", "gc", "hold r", "import f"])
def test_a_command_in_the_wrong_directory_names_the_path_and_creates_nothing(cli, monkeypatch, command):
    monkeypatch.delenv("USEBY_URL")
    assert str(Path(".useby/ledger.db").absolute()) in cli(*command.split(), fails=True)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("change", "changed", "detail"),
    [
        ({"stock": 4}, ["facts", "model"], "units was 5, now 4"),
        ({"words": "There are"}, ["model"], '"We have 5.", now "There are 5."'),
        ({"sku": "B"}, ["calls"], 'sku was "A", now "B"'),
        ({}, [], "identical"),
    ],
)
def test_diff_says_what_changed(cli, agent, change, changed, detail):
    if change:  # otherwise the second run is all hits
        agent.cache.clear()
    vars(agent).update(change)
    with agent.cache.run("again"):
        agent.session(change.get("sku", "A"))
    assert cli("diff", "r", "again", "--json")["changed"] == changed
    assert detail in cli("diff", "r@1", "again")


def test_diff_sees_an_extra_call_and_reordered_actions(cli, agent):
    for id, orders in [("a", [1, 2]), ("b", [2, 1]), ("c", [1, 2, 3])]:
        with agent.cache.run(id):
            list(map(agent.buy, orders))
    assert "before an action" in cli("diff", "a", "b")
    assert "only the second run" in cli("diff", "a", "c")
    assert "only the first run" in cli("diff", "c", "a")


@pytest.mark.parametrize("what", ["r", "--all"])
def test_an_export_replays_elsewhere(cli, agent, what):
    loose = agent.get.result("loose").cache_id
    agent.cache.close()
    cli("export", what, "-o", "out")
    Path("mailed").write_bytes(b"\xef\xbb\xbf" + Path("out").read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    for file in ("out", "mailed"):
        cli("import", file, "--url", "sqlite:///other")
    assert cli("verify", "--url", "sqlite:///other", "--json")["steps"] == 6
    with useby.Cache("sqlite:///other") as cache:
        with cache.replay("r"):
            assert Agent(cache).session() == agent.outputs
        if what == "--all":
            assert (cache.snapshot(loose).data["sku"], Agent(cache).buy.result(1).source) == ("loose", "replay")


def test_every_change_to_an_export_is_found_and_nothing_imported(cli, agent):
    cli("export", "r")
    lines = Path("r.useby.jsonl").read_text().splitlines()
    forgeries = [lines[:n] + lines[n + 1 :] for n in range(len(lines))]
    forgeries += [[*lines[:n], lines[n + 1], lines[n], *lines[n + 2 :]] for n in range(len(lines) - 1)]
    forgeries += [[*lines[:n], lines[n][:-9], *lines[n + 1 :]] for n in range(len(lines))]
    forgeries += [[*lines, lines[2]], [], ["[]"], [lines[0], "5"], [lines[0], "[" * 100_000]]
    forgeries += [
        [line.replace(*pair) for line in lines] for pair in [('"is_held":false', '"is_held":true'), ('"r"', '"s"')]
    ]
    for forged in forgeries:
        Path("forged").write_text("\n".join(forged))
        assert cli("verify", "forged", fails=True)
        cli("import", "forged", "--ledger", "sqlite:///other", fails=True)
    assert not Path("other").exists()
    Path("forged").write_text("\n".join(lines).replace("We have 5", "We have 6"))
    assert "step 2 (ask) was changed" in cli("verify", "forged", fails=True)
    Path("forged").write_text("\n".join(lines).replace('"version":1', '"version":2'))
    assert "newer" in cli("verify", "forged", fails=True)


def test_signatures(cli, agent, monkeypatch):
    cli("export", "r", "-o", "plain")
    monkeypatch.setenv("USEBY_SIGNING_KEY", "old")
    cli("export", "r", "-o", "signed")
    assert "not signed" in cli("verify", "plain", fails=True)
    assert cli("verify", "plain", "--unsigned", "--json")["signature"] == "none"
    monkeypatch.setenv("USEBY_SIGNING_KEY", "new")
    assert "signature" in cli("verify", "signed", fails=True)
    for keys, verdict in [("new, old", "valid"), ("", "unchecked")]:
        monkeypatch.setenv("USEBY_SIGNING_KEY", keys)
        assert cli("verify", "signed", "--json")["signature"] == verdict


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM steps WHERE position = 3",
        "DELETE FROM steps WHERE position = 6",
        "UPDATE steps SET position = 9 WHERE position = 3",
        "UPDATE steps SET body = (SELECT body FROM steps WHERE position = 5) WHERE position = 3",
        "UPDATE blobs SET data = x'0001'",
    ],
)
def test_a_change_inside_the_ledger_is_found_and_is_not_exported_or_replayed(cli, agent, sql):
    apsw.Connection("store/ledger.db").execute(sql)
    cli("verify", "r", fails=True)
    assert "damaged" in cli("show", "r", fails=True)
    assert "damaged" in cli("diff", "r@1", "r", fails=True)
    cli("export", "r", fails=True)
    assert [path.name for path in Path().iterdir()] == ["store"]
    with pytest.raises(useby.Error), agent.cache.replay("r"):
        pass


def test_long_commands_count_on_a_terminal(agent, cli, monkeypatch, capsys):
    monkeypatch.setattr("useby.cli.ledgers.COUNT_EVERY", 5)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for doing, command in [("Exporting", "export r -o f"), ("Verifying", "verify f"), ("Importing", "import f")]:
        monkeypatch.setattr(sys, "argv", ["useby", *command.split()])
        with pytest.raises(SystemExit, match="0"):
            main()
        assert f"{doing}: 5 records" in capsys.readouterr().err


def test_import_and_export_overwrite_nothing(cli, agent):
    cli("export", "r")
    assert "already there" in cli("export", "r", fails=True)
    assert "not an export" in cli("export", "r", "-o", "notes" * bool(Path("notes").write_text("mine")), fails=True)
    with useby.Cache("sqlite:///other") as cache, cache.run("r") as run:
        run.note("another")
    assert "other steps" in cli("import", "r.useby.jsonl", "--url", "sqlite:///other", fails=True)


def test_erase_leaves_no_byte_of_the_tenant_and_other_runs_verify(cli, agent):
    cache = agent.cache
    with cache.scope(tenant="acme-corp"):
        agent.get("private-loose")
        with cache.run("private-run", hold=True):
            agent.ask("private-1"), agent.buy("private-order")
    with cache.run("mixed"):
        for tenant, sku in [("acme-corp", "private-2"), ("other", "public")]:
            with cache.scope(tenant=tenant):
                agent.get(sku)
                cache.note(sku)
    cache.archive.flush()
    assert cli("erase", "--tenant", "acme-corp", "--json")["removed"]["runs"] == 1
    assert cli("verify", "--json")["runs"] == 2
    cli("export", "mixed", "-o", "store/mixed")
    cli("verify", "store/mixed")
    with cache.scope(tenant="other"), cache.replay("mixed"):
        assert agent.get("public")["sku"] == "public"
    with cache.scope(tenant="acme-corp"), pytest.raises(useby.ContractError, match="erased"):
        agent.buy("private-order")
    cache.close()
    left = b"".join(path.read_bytes() for path in Path("store").iterdir())
    assert (b"private" in left, b"acme-corp" in left, b"public" in left) == (False, False, True)


def test_gc_and_hold(cli):
    with useby.Cache(URL, clock=FakeClock(datetime(2020, 1, 1, tzinfo=UTC))) as cache:
        for id in ("old", "held"):
            with cache.run(id):
                Agent(cache).get(id)
    cli("hold", "held")
    assert cli("gc", "--json")["removed"] == {"runs": 1, "steps": 1, "snapshots": 1}
    cli("hold", "held", "--release")
    assert cli("gc") == "Removed 1 run, 1 step, 1 snapshot.\n"


def test_resolve(cli, agent):
    charge = agent.cache.action(name="charge", idempotency_key="{order}")(lambda order: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        charge(7)
    assert "charge(order=7), key '7': raised ZeroDivisionError" in cli("resolve")
    cli("resolve", "charge", "7", fails=True)
    cli("resolve", "charge", "7", "--ran", "--result", '{"id": 1}')
    assert (charge(7), cli("resolve", "--json")) == ({"id": 1}, [])


@pytest.mark.parametrize("file", ["ledger-1.db", "export-1.jsonl"])
def test_version_1_still_opens(cli, monkeypatch, file):
    monkeypatch.setenv("USEBY_LEDGER", "sqlite:///ledger.db")
    monkeypatch.setenv("USEBY_SIGNING_KEY", "fixture")
    shutil.copy(FIXTURES / file, "ledger.db") if file.endswith(".db") else cli("import", FIXTURES / file)
    assert cli("verify", "--json")["steps"] == 6
    with useby.Cache("memory://") as cache, cache.scope(tenant="acme"):
        agent = Agent(cache)
        agent.stock = 0
        with cache.replay("r"):
            label, bought, stock = agent.session()
        assert (label, bought) == ("We have 5.\n[as of 2027-01-04T00:00:00Z]", ("bought", 1))
        assert (stock["price"], agent.buy.result(1).source) == (Decimal("1.50"), "replay")


@pytest.mark.parametrize("order", [list, reversed])
def test_a_recording_of_version_1_still_replays_whatever_the_order_of_its_keys(order):
    text = (FIXTURES / "recording-1.json").read_text(encoding="utf-8")
    Path("edited.json").write_text(json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(order(pairs)))))
    with useby.Cache("memory://") as cache, Replay("r", lambda *_: recordings.load(Path("edited.json"))):
        find = cache.tool(volatility="real-time", name="find")(lambda sku, where: 1 / 0)
        assert find("A", {"é": (1, {"b": 1, "aa": 2}), "z": Decimal(1), "Z": {1: 2}}) == {"units": 5, "sizes": (1, 2)}


@pytest.mark.parametrize("edit", [{"arguments": 1}, {"value": {"$decimal": "x"}}, {"as_of": 1e30}, {"name": None}])
def test_a_bad_edit_of_a_recording_is_refused_by_its_path(edit):
    recording = json.loads((FIXTURES / "recording-1.json").read_bytes())
    recording["steps"][0] |= edit
    Path("edited.json").write_text(json.dumps(recording))
    with pytest.raises(useby.Error, match=r"edited\.json is damaged"):
        recordings.load(Path("edited.json"))


def test_equal_steps_have_equal_digests():
    spelled_out = Step(kind="note", at=1.0, confidence=float("1"), role="CALL".lower())
    assert digest_of(spelled_out) == digest_of(Step(kind="note", at=1.0)) != digest_of(Step(kind="note", at=2.0))


KEYS = st.sampled_from(["a", "$tuple", "$dict", "$", 1, (1,)])
LEAVES = st.none() | st.integers() | st.floats() | st.binary() | st.text() | st.decimals() | st.datetimes()
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner), max_leaves=8
)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(VALUES | st.sampled_from(["\ud800", 2**70, -0.0, math.nan, {1, 2}]))
def test_json_gives_back_the_same_bytes(value):
    step = Step(kind="note", at=1.0, value=ANY.encode(value))
    text = json.dumps(to_document(step), allow_nan=False)
    assert ("$msgpack" in text, from_document(json.loads(text), Step)) == (False, step)
