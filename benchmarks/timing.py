"""What the benchmarks share: interleaved rounds, medians, and a table of ratios.

    times = race({"useby": lambda: ours(1), "peer": lambda: theirs(1)}, calls=1000)
    print_ratios([Row("Repeated hit", times["useby"], times["peer"], target=2)], peer="peer")

A machine's speed drifts, so contestants take turns, and only the ratios of one run mean anything.
"""

import gc
import os
import platform
import statistics
import time
import tracemalloc
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

ROUNDS = 15


def interleave(samplers: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """The median of what each sampler returns. They take turns to go first, and one round warms them up."""
    names = list(samplers)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            gc.collect()
            samples[name].append(samplers[name]())
    return {name: statistics.median(taken[1:]) for name, taken in samples.items()}


def per_call(function: Callable[..., object], arguments: Sequence[tuple[object, ...]]) -> float:
    """Seconds for one call, on average over `arguments`."""
    started = time.perf_counter()
    for each in arguments:
        function(*each)
    return (time.perf_counter() - started) / len(arguments)


async def per_await(function: Callable[..., Awaitable[object]], arguments: Sequence[tuple[object, ...]]) -> float:
    """`per_call` for an async function."""
    started = time.perf_counter()
    for each in arguments:
        await function(*each)
    return (time.perf_counter() - started) / len(arguments)


def race(contestants: Mapping[str, Callable[[], object]], calls: int, rounds: int = ROUNDS) -> dict[str, float]:
    """Each contestant's median seconds per call, over rounds of `calls` calls."""
    return interleave({name: partial(per_call, call, [()] * calls) for name, call in contestants.items()}, rounds)


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that one call holds at once."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@dataclass(frozen=True)
class Row:
    what: str
    ours: float  # seconds
    theirs: float
    target: float | None = None  # how many times faster ours should be


def print_ratios(rows: Iterable[Row], peer: str) -> None:
    def cells(row: Row) -> list[str]:
        ratio = row.theirs / row.ours
        target = "" if row.target is None else f"{row.target:g}x, {verdict(ratio >= row.target)}"
        return [row.what, duration(row.ours), duration(row.theirs), f"{ratio:.2f}x", target]

    print_table(["What", "useby", peer, "Times faster", "Target"], map(cells, rows))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |")
    print(flush=True)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def duration(seconds: float) -> str:
    size, unit = next(step for step in ((1, "s"), (1e-3, "ms"), (0, "µs")) if seconds >= step[0])
    amount = seconds / (size or 1e-6)
    return f"{amount:.{2 if amount < 10 else 1 if amount < 100 else 0}f} {unit}"


def machine() -> str:
    return f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores"
