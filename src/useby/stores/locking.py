"""Takes a lock, or one of several slots, with a timeout, so that no interrupt can leave it held."""

from collections.abc import Callable
from itertools import starmap
from queue import Empty, SimpleQueue
from threading import Lock, RLock
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class LockBusy(Exception):
    """Other threads held the lock, or every slot, for the whole timeout."""


def call_locked(lock: "Lock | RLock", timeout: float, function: Callable[[*Ts], T], *args: *Ts) -> T:
    """Call `function` under `lock`, or raise `LockBusy`."""
    taken: list[bool] = []
    try:
        # Python handles signals as a call returns, and so before `taken = lock.acquire()` could store its result.
        # Here C code stores it.
        taken.extend(starmap(lock.acquire, ((True, timeout),)))
        if not taken[0]:
            raise LockBusy
        return function(*args)
    finally:
        if taken and taken[0]:
            lock.release()


class Slots:
    """Lets `count` threads in at a time. `threading.Semaphore` is Python code, so an interrupt can lose a slot."""

    def __init__(self, count: int) -> None:
        self._free: SimpleQueue[None] = SimpleQueue()
        for _ in range(count):
            self._free.put(None)

    def call(self, timeout: float, function: Callable[[*Ts], T], *args: *Ts) -> T:
        """Call `function` in a free slot, or raise `LockBusy`."""
        taken: list[None] = []
        try:
            try:
                taken.extend(starmap(self._free.get, ((True, timeout),)))  # as in `call_locked`
            except Empty:
                raise LockBusy from None
            return function(*args)
        finally:
            if taken:
                self._free.put(None)
