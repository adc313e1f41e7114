"""The reference agent's whole day, as its two commands run it."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("script", ["examples/reference/day.py", "benchmarks/reference.py"], ids=["sqlite", "fleet"])
def test_useby_saves_more_than_a_ttl_and_gives_no_wrong_answer(script):
    done = subprocess.run([sys.executable, ROOT / script, "--questions", "120"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    cells = [line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")]
    rows = {name: figures for name, *figures in cells}
    assert (rows["no cache"][-1], rows["useby"][-1]) == ("0", "0")
    assert rows["one-hour TTL"][-1] != "0"
    assert int(rows["useby"][0]) < int(rows["one-hour TTL"][0]) < int(rows["no cache"][0])
    assert "0%" not in [rows[layer][1] for layer in ("exact answer", "semantic answer", "search", "SQL", "model")]
    assert "Replayed three weeks later: How many" in done.stdout
    assert ("Calls go to their sources until it is back" in done.stderr) == ("benchmarks" in script)
