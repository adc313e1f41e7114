"""`stats`, `invalidate`, `clear` and `bump`, run as a user runs them, beside a live process."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest

import useby
from useby.cli.commands.stats import print_report
from useby.core.runtime.summary import summarise
from useby.risk.staleness import with_staleness


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "useby", *arguments], capture_output=True, text=True)


@pytest.fixture
def get_stock():
    with useby.Cache() as cache:

        @cache.tool(volatility="hours-fresh", reads="stock:{sku}")
        def get_stock(sku):
            useby.cost(usd=0.25)
            return 3

        for sku in ("A", "A", "A", "B"):
            get_stock(sku)
        cache.stats()  # writes the counts out
        yield get_stock


def sources(get_stock):
    return [get_stock.result(sku).source for sku in "AB"]


def test_stats_shows_another_process_s_counts(get_stock):
    row = json.loads(run("stats", "--json").stdout)["functions"]["get_stock"]
    assert (row["hits"], row["misses_by_reason"], row["usd_saved"]) == (2, {"cold": 2}, 0.5)
    text = run("stats").stdout
    assert ["get_stock", "4", "4", "2", "0", "0", "2", "50.0%", "-"] in [line.split()[:9] for line in text.splitlines()]
    assert "misses by reason: cold 2" in text
    assert "entries 2" in text


def test_stats_shows_layers_counters_and_sections_that_it_has_never_heard_of(capsys):
    name = "[bold]" + "long" * 40
    counters = {f"oracle\t{name}\t{counter}": 7 for counter in ("omens:good", "omens:usd_paid", "riddles")}
    print_report(with_staleness(summarise(counters)) | {"store": {"available": True}, "temple": {"visits": 1200}})
    text = capsys.readouterr().out
    for expected in ("\noracle ", f"\n{name}  ", "omens: good 7, usd paid $7.00", "riddles 7", "temple: visits 1,200"):
        assert expected in text


def test_stats_says_when_nothing_was_counted(capsys):
    print_report(summarise({}) | {"store": {"available": True, "entries": 0}})
    assert capsys.readouterr().out == "No calls have been counted yet.\n\nstore: entries 0\n"


def test_invalidate_ends_only_its_tags(get_stock):
    assert json.loads(run("invalidate", "stock:A", "other", "--json").stdout) == {"invalidated": ["stock:A", "other"]}
    assert sources(get_stock) == ["live", "cached"]


def test_invalidate_says_that_a_star_is_no_pattern(get_stock):
    assert "not a pattern" in run("invalidate", "stock:*").stderr
    assert sources(get_stock) == ["cached", "cached"]


def test_clear_removes_and_counts(get_stock):
    assert json.loads(run("clear", "--json").stdout) == {"removed": 2}
    assert get_stock.result("A").source == "live"
    assert run("clear").stdout == "Removed 1 entry.\n"


def test_bump_makes_entries_unreachable(get_stock):
    assert json.loads(run("bump", "--json").stdout) == {"bumped": True}
    assert sources(get_stock) == ["live", "live"]


def test_stats_says_why_a_value_was_not_stored():
    with useby.Cache() as cache:
        cache.tool(name="shy", volatility="static", store_if=lambda value: False)(lambda: 1)()
        (cause,) = cache.stats()["total"]["not_stored_by_reason"]
    assert f"not stored by reason: {cause.replace('_', ' ')} 1" in run("stats").stdout


def test_text_that_the_terminal_cannot_encode_is_escaped(monkeypatch):
    with useby.Cache() as cache, cache.run("注文"):
        cache.tool(name="在庫", volatility="static")(lambda: "é")()
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"\u5728\u5eab" in run("stats").stdout
    assert r"Run \u6ce8\u6587" in run("show", "注文").stdout


def test_a_tilde_in_a_path_is_the_home_folder(monkeypatch, tmp_path):
    with useby.Cache() as cache, cache.run("ticket"):
        cache.note("hello")
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    run("export", "ticket", "--output=~/ticket.jsonl")
    assert (home / "ticket.jsonl").exists()
    assert "Verified 1 run" in run("verify", "~/ticket.jsonl").stdout


def test_the_list_of_commands_loads_no_engine():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "useby", "--help"], capture_output=True, text=True)
    assert "invalidate" in done.stdout and "useby.core.errors" in done.stderr
    assert "useby.core.engine" not in done.stderr


@pytest.mark.parametrize("arguments", [["stats"], ["clear"], ["bump"], ["invalidate", "tag"]], ids=" ".join)
def test_a_missing_store_is_named_and_not_created(arguments, tmp_path):
    done = run(*arguments)
    assert done.returncode == 1
    assert str(tmp_path / ".useby") in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_version_is_that_of_the_installed_package():
    assert run("--version").stdout == f"useby {version('useby')}\n"
