"""`useby gateway` against LiteLLM's proxy, Portkey and Headroom, with a local stand-in for the provider.

    scripts/offline python benchmarks/gateway.py [--quick] [--peers FOLDER] [--data FOLDER] [PART ...]

`make bench ONLY=gateway` installs the peers and runs it. A peer that is not in the folder is left out. The contenders
take turns, request by request. Time added is a median latency less the stand-in's own. CPU time is the whole process's.
"""

import argparse
import asyncio
import json
import random
import socket
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import gateway_servers as servers
from timing import duration, machine, print_table, verdict

PARTS = ("pass", "hits", "streams", "compact")
CASES = [(size, stream) for size in (2_000, 400_000) for stream in (False, True)]
STREAMS = 500
MOST_MEGABYTES = 300


def conversation(size):
    """An agent's history of about `size` bytes, with tool outputs of 4 KB."""
    chance = random.Random(size)
    words = ["value", "return", "self", "import", "def", "error", "index", "count", "path", "name", "\n", "    "]
    messages = [{"role": "system", "content": "You are a coding agent."}, {"role": "user", "content": "Fix it."}]
    for turn in range(max(1, size // 4_200)):
        function = {"name": "read", "arguments": json.dumps({"path": f"src/file_{turn}.py"})}
        text = " ".join(chance.choices(words, k=min(size - 500, 3_900) * 10 // 53))
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
    return messages


def bodies(size, stream):
    """A function from a number to a request whose reply must quote that number."""
    last = {"role": "user", "content": "echo-000000"}
    body = json.dumps({"model": "gpt-5", "stream": stream, "messages": [*conversation(size), last]}).encode()
    return lambda number: body.replace(b"echo-000000", b"echo-%06d" % number)


def name_of(size, stream):
    return f"{size // 1_000} KB, {'streamed' if stream else 'whole'}"


def take_turns(contenders, requests):
    """Each contender's median latency, and its CPU seconds for a request: its own, and with its child processes."""
    for server in contenders.values():
        server.settle()
    before = {name: server.cpu() for name, server in contenders.items()}
    seconds = {name: [] for name in contenders}
    order = list(contenders)
    chance = random.Random(0)
    for server in contenders.values():
        server.reconnect()
    for body, word in requests:
        chance.shuffle(order)
        for name in order:
            taken, reply = contenders[name].ask(body)
            assert word in reply, f"{name} gave another request's reply"
            seconds[name].append(taken)
    cpu = {}
    for name, server in contenders.items():
        server.settle()
        cpu[name] = [(now - then) / len(requests) for now, then in zip(server.cpu(), before[name], strict=True)]
    return {name: statistics.median(taken) for name, taken in seconds.items()}, cpu


def warm(contenders, body, times=1):
    """Returns those that can answer such a request."""
    able = {}
    for name, server in contenders.items():
        server.reconnect()
        try:
            for _ in range(times):
                server.ask(body)
            able[name] = server
        except AssertionError as refusal:
            print(f"{name} failed on a request, and is left out of its row: {refusal}")
    return able


def passing(contenders, count):
    rows = []
    for size, stream in CASES:
        body = bodies(size, stream)
        able = warm(contenders, body(0), count // 5)
        numbers = range(1, count + 1 if size < 10_000 else count // 2 + 1)
        seconds, cpu = take_turns(able, [(body(number), b"echo-%06d" % number) for number in numbers])
        added = {name: taken - seconds["direct"] for name, taken in seconds.items()}
        row = [name_of(size, stream), duration(max(added["useby"], 0)), " / ".join(map(duration, cpu["useby"]))]
        for peer, target in (("LiteLLM", 5), ("Portkey", 1)):
            if peer in able:
                ratio = added[peer] / added["useby"]
                row += [duration(added[peer]), duration(cpu[peer][1]), f"{ratio:.1f}x, {verdict(ratio >= target)}"]
            else:
                row += ["", "", "not run"]
        rows.append(row)
    peers = [f"{peer}{column}" for peer in ("LiteLLM", "Portkey") for column in (" adds", "'s CPU", " / useby")]
    print_table(["Passing through", "useby adds", "CPU alone / with its meter", *peers], rows)


def requests_seen(provider):
    provider.reconnect()
    return int(provider.ask(b"", "/count")[1])


def hits(contenders, provider, count):
    rows = []
    for size, stream in CASES:
        body = bodies(size, stream)(1)
        able = {}
        for name, server in warm(contenders, body).items():
            server.settle()  # LiteLLM stores a reply after it has sent it
            asked = requests_seen(provider)
            warm({name: server}, body, 3)
            if requests_seen(provider) == asked:
                able[name] = server
            else:
                print(f"{name} does not hit on {name_of(size, stream)}, and is left out of that row.")
        asked = requests_seen(provider)
        seconds, cpu = take_turns(able, [(body, b"echo-000001")] * (count if size < 10_000 else count // 2))
        assert requests_seen(provider) == asked, "a contender missed"
        rate = {name: 1 / max(used[1], 1e-6) for name, used in cpu.items()}
        row = [name_of(size, stream), f"{rate['useby']:,.0f}", duration(seconds["useby"])]
        if "LiteLLM" in able:
            ratio = rate["useby"] / rate["LiteLLM"]
            row += [f"{rate['LiteLLM']:,.0f}", duration(seconds["LiteLLM"]), f"{ratio:.1f}x, {verdict(ratio >= 5)}"]
        rows.append(row + ["not run"] * (6 - len(row)))
    print_table(["Hits for a second of CPU", "useby", "Latency", "LiteLLM", "Latency", "useby / LiteLLM"], rows)


async def many_streams(server, size):
    """How many of the streams were wrong, and the most memory that the gateway and its meter held together."""
    body = bodies(size, stream=True)
    peak = 0

    async def is_right(session, number):
        url = f"{server.url}{server.path}?together={STREAMS}"
        async with session.post(url, data=body(number), headers=server.headers) as response:
            reply = await response.read()
        is_own = reply.count(b"echo-") == reply.count(b"echo-%06d" % number) == servers.PIECES
        return is_own and reply.endswith(b"[DONE]\n\n")

    async def watch():
        nonlocal peak
        while True:
            peak = max(peak, sum(process.memory_info().rss for process in server.family()))
            await asyncio.sleep(0.05)

    watcher = asyncio.create_task(watch())
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        right = await asyncio.gather(*(is_right(session, n) for n in range(STREAMS)), return_exceptions=True)
    await asyncio.to_thread(server.settle)
    watcher.cancel()
    return STREAMS - right.count(True), peak / 1e6


def streams(start):
    rows = []
    for size in (2_000, 400_000):
        server = start()
        wrong, megabytes = asyncio.run(many_streams(server, size))
        server.stop()
        is_met = not wrong and megabytes < MOST_MEGABYTES
        rows.append([f"{size // 1_000} KB", wrong, f"{megabytes:.0f} MB", verdict(is_met)])
    print_table([f"{STREAMS} streams at once", "Lost or crossed", "Peak memory, with its meter", "Target"], rows)


def compaction(contenders, provider, data, most_tokens):
    """A real coding conversation goes through each, and what reaches the provider is priced by `context_measure`."""
    import context_measure as measure

    messages = measure.load(data, "coding_long")[0]["messages"]
    requests = measure.requests_of("gpt-5", messages)
    tokens = {at: sum(map(len, measure.blocks(request)[0])) // 4 for at, request in requests.items()}
    messages = messages[: max(at for at in requests if tokens[at] <= most_tokens) + 1]
    sent = {name: {} for name in contenders}
    seconds = {name: [] for name in contenders}
    for at, request in measure.requests_of("gpt-5", messages).items():
        body = json.dumps(request).encode()
        for name, server in contenders.items():
            server.reconnect()
            taken, _ = server.ask(body)
            provider.reconnect()
            sent[name][len(request["messages"])] = measure.blocks(json.loads(provider.ask(b"", "/last")[1]))
            if tokens[at] >= 0.8 * min(most_tokens, 110_000) and tokens[at] <= 120_000:
                seconds[name].append(taken)
    trace = [(messages, measure.needs_of(messages))]
    bills = {
        name: measure.bill(trace, "gpt-5", lambda seen=seen: lambda request: seen[len(request["messages"])])
        for name, seen in sent.items()
    }
    added = {name: statistics.median(taken) - statistics.median(seconds["direct"]) for name, taken in seconds.items()}
    rows = [
        [
            name,
            duration(added[name]),
            f"{added[name] / added['useby']:.1f}x",
            f"{1 - bills[name].total / bills['direct'].total:.1%}",
            f"{bills[name].edits_possible:.1%}",
        ]
        for name in contenders
        if name != "direct"
    ]
    print(
        f"{len(sent['useby'])} requests, of which {len(seconds['useby'])} are timed; {len(bills['useby'].edits)} edits."
    )
    print_table(["Compaction", "Time added", "Against useby", "Input cost saved", "Edits possible"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--peers", type=Path, default=Path(__file__).parent.parent / ".tools" / "peers")
    parser.add_argument("--data", help="the folder with coding_long, for the part on compaction")
    parser.add_argument("--most-tokens", type=int, default=120_000, help="where that conversation is cut off")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    options = parser.parse_args()
    parts = options.parts or PARTS
    count = 20 if options.quick else 200
    peers = options.peers.absolute()
    present = {name for name in ("litellm", "portkey", "headroom") if (peers / name).exists()}
    if present and [name for _, name in socket.if_nameindex()] != ["lo"]:
        print("The peers are left out: they run only under scripts/offline, as in `make bench`.")
        present = set()
    print(machine(), "\n")

    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:

        def started(stack, contenders):
            for server in contenders.values():
                stack.callback(server.stop)
            return {name: server.wait_until_up() for name, server in contenders.items()}

        provider = started(running, {"direct": servers.provider(folder)})["direct"]
        if "pass" in parts:
            contenders = {"useby": servers.useby(folder, provider)}
            if "litellm" in present:
                contenders["LiteLLM"] = servers.litellm(folder, provider, peers, has_cache=False)
            if "portkey" in present:
                contenders["Portkey"] = servers.portkey(folder, provider, peers)
            with ExitStack() as stack:
                passing({"direct": provider} | started(stack, contenders), count)
        if "hits" in parts:
            contenders = {"useby": servers.useby(folder, provider, "--volatility=hours-fresh")}
            if "litellm" in present:
                contenders["LiteLLM"] = servers.litellm(folder, provider, peers, has_cache=True)
            with ExitStack() as stack:
                hits(started(stack, contenders), provider, count)
        if "streams" in parts:
            streams(lambda: started(running, {"useby": servers.useby(folder, provider)})["useby"])
        if "compact" in parts and options.data:
            contenders = {"useby": servers.useby(folder, provider, "--compact")}
            for mode in ("cache", "token") if "headroom" in present else ():
                contenders[f"Headroom, {mode} mode"] = servers.headroom(folder, provider, peers, mode)
            most_tokens = 20_000 if options.quick else options.most_tokens
            compaction({"direct": provider} | started(running, contenders), provider, options.data, most_tokens)


if __name__ == "__main__":
    main()
