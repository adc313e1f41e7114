"""How much of a prompt's documents the provider can reuse, with `BlockIndex` and with ContextPilot.

    python benchmarks/blocks.py --data FOLDER [--quick]

Install ContextPilot with `pip install --no-deps -r benchmarks/requirements/context.txt`. Reuse is the share of
document text in a prefix that an earlier request sent; the provider's cache never expires.
"""

import argparse
import contextlib
import io
import json
import random
import resource
import time
from pathlib import Path

from contextpilot.server.live_index import ContextPilot
from timing import duration, print_table, verdict

from useby.context import Block, BlockIndex


def rows(folder, name):
    with (Path(folder) / f"{name}.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def topics(count):
    """Ten of a topic's twenty blocks, over fifteen topics of Zipf popularity."""
    chance = random.Random(1)
    picked = chance.choices(range(15), [1 / rank for rank in range(1, 16)], k=count)
    return [(at, [(f"{topic}-{n}", 1_000) for n in chance.sample(range(20), 10)]) for at, topic in enumerate(picked)]


def workloads(folder, quick):
    cast = rows(folder, "cast2021_ranked")
    yield "synthetic topics", topics(150 if quick else 500)
    yield (
        "mtrag",
        [(r["conversation"], [(d["id"], d["chars"]) for d in r["docs"]]) for r in rows(folder, "mtrag_turns")],
    )
    for name in list(cast[0]["ranked"])[: 1 if quick else None]:
        yield f"cast {name}", [(r["conversation"], [(id, 1_000) for id in r["ranked"][name]]) for r in cast]


def reuse(orders, sizes):
    sent, hit = set(), 0
    for order in orders:
        for end in range(1, len(order) + 1):
            hit += sizes[order[end - 1]] * (tuple(order[:end]) in sent)
            sent.add(tuple(order[:end]))
    return hit / sum(sizes[id] for order in orders for id in order)


def cpu_time():
    """ContextPilot does some of its work in child processes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work):
    """The quickest of three runs, in CPU time."""
    times = []
    for _ in range(3):
        with contextlib.redirect_stdout(io.StringIO()):
            began = cpu_time()
            result = work()
            times.append(cpu_time() - began)
    return result, min(times)


def compare(title, turns):
    sizes = {id: chars for _, docs in turns for id, chars in docs}
    blocks = {id: Block(id, "x" * chars) for id, chars in sizes.items()}
    numbers, ids = {id: number for number, id in enumerate(sizes)}, list(sizes)
    requests = [list(dict.fromkeys(id for id, _ in docs)) for _, docs in turns if docs]
    as_blocks = [[blocks[id] for id in request] for request in requests]
    as_numbers = [[numbers[id] for id in request] for request in requests]

    def our_online():
        index = BlockIndex(lifetime="1d")
        return [index.arrange(request) for request in as_blocks]

    def their_online():
        pilot = ContextPilot(use_gpu=False)
        return [pilot.reorder(list(request))[0][0] for request in as_numbers]

    modes = []
    for mode, ours, theirs in (
        ("online", our_online, their_online),
        ("batch", lambda: BlockIndex().schedule(as_blocks), lambda: ContextPilot(use_gpu=False).reorder(as_numbers)[0]),
    ):
        (arranged, our_time), (reordered, their_time) = timed(ours), timed(theirs)
        our_reuse = reuse([[block.id for block in item.blocks] for item in arranged], sizes)
        their_reuse = reuse([[ids[number] for number in order] for order in reordered], sizes)
        ratio, speed, goal = our_reuse / their_reuse, their_time / our_time, 2 if mode == "online" else 1
        shares = [f"{our_reuse:.1%}", f"{their_reuse:.1%}", f"{ratio:.2f}x, {verdict(ratio >= goal)}"]
        times = [duration(our_time), duration(their_time), f"{speed:.0f}x, {verdict(speed >= 10)}"]
        modes.append([title, mode, *shares, *times])

    index, histories, held = BlockIndex(), {}, 0
    for conversation, docs in turns:
        history = histories.setdefault(conversation, [])
        arranged = index.arrange([blocks[id] for id, _ in docs], history=history)
        history.append({"role": "user", "content": arranged.text})
        held += sum(len(block.text) for block in arranged.held)
    sent = sum(sizes[id] for request in requests for id in request)
    shares = (reuse(requests, sizes), 1 - sum(sizes.values()) / sent, held / sent)
    return modes, [title, len(requests), *(f"{share:.1%}" for share in shares)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    found = workloads(arguments.data, arguments.quick)
    results = [compare(title, turns[:200] if arguments.quick else turns) for title, turns in found]
    header = ["Requests", "Mode", "useby", "ContextPilot", "Reuse (2x online, 1x batch)", "useby", "ContextPilot"]
    print_table([*header, "Times faster (10x)"], [row for modes, _ in results for row in modes])
    header = ["Requests", "Count", "Reuse in retrieval order", "Text that recurs at all", "Dropped as already held"]
    print_table(header, [row for _, row in results])


if __name__ == "__main__":
    main()
