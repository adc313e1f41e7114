import json
import os
import subprocess
import sys
from pathlib import Path

import useby
from useby.cli.demo import run_day

README = Path(__file__).parents[2] / "README.md"


def run(*arguments, **settings):
    command = [sys.executable, "-m", "useby", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | settings).stdout


def test_the_readme_shows_what_the_demo_prints_whatever_the_user_s_settings(tmp_path):
    (tmp_path / "useby.toml").write_text("not a contract")
    output = run("demo", USEBY_MODE="off", USEBY_URL="sqlite:///mine", USEBY_LEDGER="sqlite:///my-ledger")
    assert f"```console\n$ useby demo\n{output}```" in README.read_text(encoding="utf-8")
    assert [path.name for path in tmp_path.iterdir()] == ["useby.toml"]


def test_the_counts_agree_with_the_statistics_of_a_store_that_is_kept():
    report = json.loads(run("demo", "--url", "sqlite:///kept", "--json"))
    layers = json.loads(run("stats", "--url", "sqlite:///kept", "--json"))["layers"]
    assert report["useby"]["model_calls"] == 2 * layers["answer"]["misses"]
    assert report["useby"]["tool_calls"] == layers["tool"]["misses"]
    assert report["uncached"]["wrong_answers"] == report["useby"]["wrong_answers"] == 0 < report["ttl"]["wrong_answers"]


def test_the_day_goes_wrong_on_a_cache_that_is_not_told_of_changes(clock):
    class Deaf(useby.Cache):
        def invalidate(self, *tags):
            pass

    with Deaf("memory://", clock=clock) as cache:
        assert run_day(cache, clock).wrong_answers > 0
