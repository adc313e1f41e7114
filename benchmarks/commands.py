"""The processor time and peak memory of whole processes: start-up, a long run, and each command that ends by itself.

python benchmarks/commands.py

Small is a run of 10 turns and an application of 3 modules. Large is 300 turns, whose last request has 600 KB, and
300 modules with 3,000 functions. Each process is run once, with its bytecode already compiled.
"""

import compileall
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import workloads
from run import QUIET
from timing import duration, machine, print_table

SIZES = [(10, 3), (300, 300)]  # turns and modules
AGENT = """
import sys, httpx2, openai, useby, workloads
from useby.integrations.llm import wrap

choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Go on."}}
reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "gpt-4o", "choices": [choice]}
http = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=reply)))
client = openai.OpenAI(base_url="http://localhost/v1", api_key="x", http_client=http)
block, id = sys.argv[1:]
request = workloads.chat_request(TURNS)

def converse():
    for end, message in enumerate(request["messages"], 1):
        if message["role"] == "tool":
            client.post("/chat/completions", body=request | {"messages": request["messages"][:end]}, cast_to=object)

if block == "none":
    converse()
else:
    with useby.Cache() as cache, getattr(cache, block)(id):
        wrap(client, cache, volatility="hours-fresh")
        converse()
"""
TOOLS = """
import useby
from shop import m0

cache = useby.Cache()
tools = []
"""
TOOL = """
@tools.append
@cache.tool(volatility="hours-fresh", reads="stock:{sku}")
def tool_NUMBER(sku: str) -> dict:
    return m0.step_0(sku)
"""
PYTHON = {
    "Python alone": ["-c", ""],
    "Import, and make the first cache": ["-c", "import useby; useby.Cache()"],
    "Import an application with 10 tools": ["-c", "import tools"],
    "The same, and call one that can reach all of it": ["-c", "import tools; tools.tools[0]('kettle')"],
    "The same, and call all 10": ["-c", "import tools; [tool('kettle') for tool in tools.tools]"],
    "An agent's conversation, without useby": ["agent.py", "none", "none"],
    "The same, recorded in a run": ["agent.py", "run", "first"],
    "The same again, from the cache": ["agent.py", "run", "second"],
    "The same, replayed": ["agent.py", "replay", "first"],
}
COMMANDS = [
    "--help",
    "stats",
    "suggest",
    "doctor",
    "contract tools",
    "check tools",
    "invalidate stock:kettle",
    "runs",
    "show first",
    "show first --json",
    "diff first second",
    "prefix first",
    "verify first",
    "export first -o first.jsonl",
    "verify first.jsonl",
    "import first.jsonl --ledger sqlite:///copy",
    "hold first",
    "gc",
    "bump",
    "clear",
]
ENCRYPT = "encrypt"  # last, since the ledger then needs its key


def cost_of(folder, arguments, **variables):
    """As text, the processor time and the peak memory of one Python process."""
    path = os.pathsep.join([str(Path(__file__).absolute().parent), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | QUIET | {"PYTHONPATH": path, "USEBY_ROOT": folder} | variables
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"{arguments} failed"
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [duration(usage.ru_utime + usage.ru_stime), f"{peak / 1e6:.0f} MB"]


def costs(turns, modules):
    with TemporaryDirectory() as folder:
        workloads.write_application(folder, "shop", modules)
        Path(folder, "tools.py").write_text(TOOLS + "".join(TOOL.replace("NUMBER", str(n)) for n in range(10)))
        Path(folder, "agent.py").write_text(AGENT.replace("TURNS", str(turns)))
        compileall.compile_dir(folder, quiet=1)
        for what, arguments in PYTHON.items():
            yield what, cost_of(folder, arguments)
        for command in COMMANDS:
            yield f"`useby {command}`", cost_of(folder, ["-m", "useby", *command.split()])
        key = "a-key-for-this-benchmark-only"
        yield f"`useby {ENCRYPT}`", cost_of(folder, ["-m", "useby", ENCRYPT], USEBY_ENCRYPTION_KEY=key)


if __name__ == "__main__":
    print(f"{machine()}\n")
    compileall.compile_dir(Path(find_spec("useby").origin).parent, quiet=1)
    small, large = (dict(costs(*size)) for size in SIZES)
    print_table(["What", "Small", "Memory", "Large", "Memory"], ([what, *small[what], *large[what]] for what in small))
