"""The version of a large folder, against hashing every file, and the cost of a checked read.

python benchmarks/sources_files.py [--files N]
"""

import argparse
import hashlib
import os
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import duration, interleave, machine, per_call, print_table, race, verdict

import useby
from useby.sources.files import corpus_version, file_reader

opened = []


def hash_everything(root):
    whole = hashlib.sha256()
    for folder, _, names in sorted(os.walk(root)):
        for name in sorted(names):
            with open(os.path.join(folder, name), "rb") as file:
                whole.update(hashlib.sha256(file.read()).digest())
    return whole.digest()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=100_000)
    count = parser.parse_args().files
    print(machine(), end="\n\n")
    with TemporaryDirectory() as home, useby.Cache(url := f"sqlite:///{home}/store") as cache:
        root = Path(home, "documents")
        for number in range(count):
            if number % 200 == 0:
                (folder := root / str(number)).mkdir(parents=True)
            (last := folder / f"{number}.txt").write_text(f"Document {number}. " * 100)
        version, reads, busy = corpus_version(cache, root), {}, {}

        def in_a_new_cache():
            with useby.Cache(url) as other:
                corpus_version(other, root)()

        def after_one_edit():
            last.write_text(f"{last.read_text()} More.")
            opened.clear()
            version()

        def timed(label, work):
            opened.clear()
            began, seconds = time.process_time(), per_call(work, [()])
            reads[label], busy[label] = len(opened), time.process_time() - began
            return seconds

        sys.addaudithook(note_reading)
        times = {"First version": timed("First version", version)}
        cases = {
            "Unchanged": version,
            "Unchanged, in a new cache": in_a_new_cache,
            "After one edit": after_one_edit,
            "Hashing every file": lambda: hash_everything(root),
        }
        times |= interleave({label: partial(timed, label, work) for label, work in cases.items()}, rounds=3)
        rows = [[label, duration(times[label]), duration(busy[label]), f"{reads[label]:,}"] for label in times]
        print_table([f"{count:,} files", "Time", "CPU time", "Files read"], rows)
        print(f"Under a second, reading none: {verdict(times['Unchanged'] < 1 and not reads['Unchanged'])}.\n")

        read, path = file_reader(cache, root), str(last.relative_to(root))
        ask = cache.answer(volatility="static", model="m", prompt="p")(lambda path: read(path)[:80])
        times = race({"Reading a file": lambda: read(path), "Renewing its answer": lambda: ask(path)}, 200, rounds=5)
        print_table(["One file", "Time"], [[label, duration(seconds)] for label, seconds in times.items()])


def note_reading(event, arguments):
    if event == "open" and isinstance(arguments[0], str | bytes) and arguments[0][-4:] in (".txt", b".txt"):
        opened.append(arguments[0])


if __name__ == "__main__":
    main()
