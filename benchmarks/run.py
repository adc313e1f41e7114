"""Runs the benchmarks one after another, each in a process of its own. With the data, it takes about an hour.

python benchmarks/run.py [--data FOLDER] [NAME ...]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

WITHOUT_DATA = [
    "core",
    "features",
    "interfaces",
    "commands",
    "frames",
    "streams",
    "scale",
    "ledger",
    "ledger_kills",
    "ledger_size",
    "fleet",
    "fleet_size",
    "fleet_faults",
    "interrupts",
    "feeds",
    "feeds_faults",
    "feeds_day",
    "adapters",
    "semantic_lookup",
    "sources_sql",
    "sources_files",
    "server",
    "gateway",
    "reference",
]
ON_DATA = [
    "tau",
    "ahead",
    "ledger_tau",
    "plan",
    "risk",
    "risk_answers",
    "risk_refiner",
    "semantic_pairs",
    "semantic_stream",
    "semantic_judge",
    "semantic_cross_encoder",
    "sources_web",
    "context",
    "context_lifetime",
    "blocks",
]
TAKE_DATA_IF_GIVEN = ["gateway", "reference"]
# These start other people's servers, which get no network but loopback.
OFFLINE = ["gateway"]
# Peers and frameworks must stay off the network.
QUIET = {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="the folder of public data that docs/performance.md describes")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WITHOUT_DATA + ON_DATA))
    options = parser.parse_args()
    known = WITHOUT_DATA + (ON_DATA if options.data else [])
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"{unknown[0]} needs --data." if unknown[0] in ON_DATA else f"There is no benchmark {unknown[0]}.")
    failed = []
    for name in options.names or known:
        print(f"\n## {name}\n", flush=True)
        data = ["--data", options.data] if options.data and name in ON_DATA + TAKE_DATA_IF_GIVEN else []
        command = [sys.executable, Path(__file__).with_name(f"{name}.py"), *data]
        if name in OFFLINE:
            command.insert(0, Path(__file__).parent.parent / "scripts" / "offline")
        started = time.monotonic()
        if subprocess.run(command, env=os.environ | QUIET).returncode:
            failed.append(name)
        print(f"`{name}` took {time.monotonic() - started:.0f} s.", flush=True)
    sys.exit(f"These failed: {', '.join(failed)}." if failed else None)


if __name__ == "__main__":
    main()
