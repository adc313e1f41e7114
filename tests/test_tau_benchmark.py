"""The tau benchmark counts what it says, on a trace small enough to count by eye."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "tau.py"


def replay(folder, *steps):
    messages = []
    for name, result in steps:
        call = {"function": {"name": name, "arguments": '{"order_id": "#1"}'}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]
    for name in ("tau_airline", "tau_retail"):
        (folder / f"{name}.jsonl").write_text(json.dumps({"messages": messages}))
    done = subprocess.run([sys.executable, SCRIPT, "--data", folder], capture_output=True, text=True)
    return done.returncode, [cell.strip() for cell in done.stdout.strip().splitlines()[-1].split("|")[3:-1]]


def test_a_read_after_a_write_is_wrong_only_behind_the_ttl(tmp_path):
    read = ("get_order_details", "pending")
    steps = [read, read, ("cancel_pending_order", "done"), ("get_order_details", "cancelled")]
    assert replay(tmp_path, *steps) == (0, ["3", "1 (33.3%)", "0", "2 (66.7%)", "1"])


def test_a_change_that_no_contract_covers_fails_the_benchmark(tmp_path):
    steps = [("get_order_details", "pending"), ("get_order_details", "shipped")]
    assert replay(tmp_path, *steps) == (1, ["2", "1 (50.0%)", "1", "1 (50.0%)", "1"])
