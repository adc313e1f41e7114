"""Interrupts cached calls at random points with a real signal, and then checks that they left nothing held.

python tests/interrupting.py URL COUNT

Leases and holds never lapse by themselves here, so one that is left makes the check fail or hang.
For a short piece of code, a test can try every point in turn with `at_every_point`.
"""

import itertools
import logging
import random
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import useby
from useby.core.ext import Timings

TIMINGS = Timings(tick=0.002, lease=3600, hold=3600, hold_off=0)


class SoftTimeLimit(Exception):
    """A task queue's signal raises an ordinary exception."""


def at_every_point(work, *files):
    """Call `work(number)` again and again, each time raising KeyboardInterrupt at the next point in these files.

    Python runs a signal's handler as a function begins, and as a call of C code returns. This yields after each
    interrupt, while its traceback is still alive, so that garbage collection cannot do the cleaning up.
    """

    def profile(frame, event, _):
        nonlocal points_left
        code = frame.f_code
        is_expression = code.co_name == "<genexpr>"  # it may be closed by a finalizer, where Python drops exceptions
        if event in ("call", "c_return") and code.co_filename.endswith(files) and not is_expression:
            points_left -= 1
            if points_left < 0:
                raise KeyboardInterrupt  # which also ends the profiling

    for number in itertools.count():
        points_left = number
        sys.setprofile(profile)
        try:
            work(number)
        except KeyboardInterrupt:
            yield number
        finally:
            sys.setprofile(None)
        if points_left >= 0:
            assert number > 0, "the work never reached these files"
            return


class Application:
    def __init__(self, url):
        self.cache = cache = useby.Cache(url, timings=TIMINGS)
        options = {"volatility": "static", "reads": "item:{item}", "max_wait": 3600}

        @cache.tool(name="read", **options)
        def read(item: int):
            return item

        @cache.tool(name="stream", **options)
        def stream(item: int):
            yield item

        @cache.answer(name="answer", model="m", prompt="p", **options)
        def answer(item: int):
            return f"{read(item)} left"

        @cache.action(name="write", writes="item:{item}")
        def write(item: int):
            pass

        @cache.action(name="fail", writes="item:{item}")
        def fail(item: int):
            raise LookupError

        def write_and_fail(item):
            with suppress(LookupError):
                fail(item)

        def transact(item):
            with cache.transaction():
                write(item)

        def renew(item):
            answer(item)
            read.invalidate(item)
            answer(item)

        self.read, self.stream, self.answer = read, stream, answer
        self.works = [read, lambda item: list(stream(item)), renew, write, write_and_fail, transact]

    def wait_for_store(self):
        while not self.cache.engine.client.is_up:
            time.sleep(0.001)

    def serves(self, item):
        """Whether each function's value can be stored and hit. It waits for any lease."""
        list(self.stream(item))
        self.answer(item)
        return self.answer.result(item).source == self.read.result(item).source == "cached"


def interrupt(application, count, chance):
    """Returns the item that each interrupt came upon."""
    error = None

    def handler(*_):
        nonlocal error
        if error is not None:
            raise error

    signal.signal(signal.SIGALRM, handler)
    items = itertools.count()
    interrupted = []
    for number in range(count):
        work = application.works[number % len(application.works)]
        application.wait_for_store()
        item = next(items)
        try:
            error = chance.choice([KeyboardInterrupt, SoftTimeLimit])
            # It repeats, since Python drops an exception that is raised inside a finalizer.
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.00001, 0.002), 0.25)
            while True:
                work(item := next(items))
        except (KeyboardInterrupt, SoftTimeLimit):
            error = None
        signal.setitimer(signal.ITIMER_REAL, 0)
        interrupted.append(item)
    return interrupted


def check(application, other, items):
    give_up_at = time.monotonic() + 30 + len(items) / 50
    for each in (other, application):
        for item in items:
            while not each.serves(item):
                assert time.monotonic() < give_up_at, f"item {item} is still pending"
                time.sleep(0.01)


def main(url, count):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sys.unraisablehook = lambda _: None
    application = Application(url)
    for work in application.works:  # so that no import is interrupted
        work(-1)
    items = interrupt(application, count, random.Random(1))
    other = Application(url)
    with ThreadPoolExecutor(1) as another_thread:  # a lock that this thread holds would let it in again
        another_thread.submit(check, application, other, items).result()
    assert application.serves(-2), "this thread still counts as inside a call"
    print(f"{len(items):,} interrupts, nothing held")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
