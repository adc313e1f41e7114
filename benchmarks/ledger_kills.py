"""Kills a recording agent at random moments, and checks the ledger against what the agent had been told.

    python benchmarks/ledger_kills.py [--kills 200] [--seed 0]

Each worker has four threads that read and charge inside one run, and that race for the same orders. A line in
`told` says that a call had returned, and a line in `charged` that an action's body ran. The next worker goes over
the last orders again, as a retry would. It needs fork.
"""

import argparse
import multiprocessing
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import machine, print_table, verdict

from useby import Cache, OutcomeUnknown
from useby.ledger import recording  # noqa: F401  so that no worker spends its life on imports
from useby.ledger.chain import all_steps, fault_in
from useby.ledger.evidence import all_actions, all_runs

THREADS = 4
MOST_BYTES_TOLD = 4000  # about 80 steps
LONGEST_DELAY = 0.02


def write_line(path, *words):
    with open(path, "a") as file:
        file.write("\n" + " ".join(map(str, words)) + ";")


def lines_of(path):
    """Only whole lines count, since a kill can cut a write short where it crosses a page."""
    lines = path.read_text().splitlines()
    return [tuple(line.removesuffix(";").split()) for line in lines if line.endswith(";")]


def work(folder, run, first_order, is_ready):
    cache = Cache(f"sqlite:///{folder}/store", contract=None, deploy=run)

    @cache.tool(volatility="real-time", versions={})
    def quote(order, thread):
        return {"order": order, "terms": f"{order} for {thread}. " * 40}

    @cache.action(idempotency_key="{order}")
    def charge(order):
        write_line(folder / "charged", order)
        return f"receipt {order}"

    def serve(thread):
        for order in count(first_order):
            write_line(folder / "told", run, quote.result(order, thread).cache_id)
            with suppress(OutcomeUnknown):
                write_line(folder / "told", run, charge.result(order).cache_id)

    is_ready.send(True)  # before the ledger is opened, so that a kill may come during its recovery
    with cache.run(run), ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(serve, range(THREADS)))


def kill_workers(folder, kills, chance):
    for name in ("told", "charged"):
        (folder / name).touch()
    context = multiprocessing.get_context("fork")
    for number in range(kills):
        last = max((int(order) for (order,) in lines_of(folder / "charged")), default=0)
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(folder, f"run-{number}", max(last - 1, 0), sender))
        worker.start()
        sender.close()
        receiver.recv()
        # By its progress, so that a slow machine tests more than start-up.
        goal = (folder / "told").stat().st_size + chance.choice([0, 1, 1, 1]) * chance.randrange(MOST_BYTES_TOLD)
        while worker.is_alive() and (folder / "told").stat().st_size < goal:
            time.sleep(0.002)
        time.sleep(chance.uniform(0, LONGEST_DELAY))
        worker.kill()
        worker.join()
        if worker.exitcode != -9:
            raise SystemExit("A worker ended before it was killed.")


def audit(folder):
    with Cache(f"sqlite:///{folder}/store", contract=None) as cache:
        ledger = cache.archive.ledger
        runs = list(all_runs(ledger))
        recorded = Counter((run.id, each.step.cache_id) for run in runs for each in all_steps(ledger, run))
        told, charged = Counter(lines_of(folder / "told")), Counter(lines_of(folder / "charged"))
        for run, cache_id in told - recorded:
            print(f"{run} has lost {cache_id}.")
        return {
            "Steps acknowledged": (told.total(), False),
            "Of those, lost": ((told - recorded).total(), True),
            "Actions run": (len(charged), False),
            "Of those, run twice": (sum(times > 1 for times in charged.values()), True),
            'Keys left as "outcome unknown"': (len(list(all_actions(ledger, unsettled=True))), False),
            "Runs that do not verify": (sum(fault_in(ledger, run) is not None for run in runs), True),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        kill_workers(Path(folder), options.kills, random.Random(options.seed))
        found = audit(Path(folder))
    print(f"{machine()}\n")
    print_table(
        [f"After {options.kills} kills", "Count", "Target"],
        [[what, f"{amount:,}", f"0, {verdict(not amount)}" * is_fault] for what, (amount, is_fault) in found.items()],
    )
    raise SystemExit(any(amount and is_fault for amount, is_fault in found.values()))


if __name__ == "__main__":
    main()
