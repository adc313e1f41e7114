"""Group commit: the steps of all of a ledger's open runs queue here, and whoever comes first writes them all."""

import threading
from collections import deque

from useby.core.errors import LedgerUnavailable
from useby.core.ledger import Ledger, RunKey, Step


class Pending:
    """Steps that are written together or not at all."""

    __slots__ = ("key", "steps", "is_written", "is_lost")

    def __init__(self, key: RunKey, steps: list[Step]) -> None:
        self.key, self.steps = key, steps
        self.is_written = False
        self.is_lost = False  # its run was removed


class Journal:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._queue: deque[Pending] = deque()
        self._lock = threading.Lock()
        self._failure: LedgerUnavailable | None = None

    def add(self, key: RunKey, steps: list[Step]) -> Pending:
        """It takes no lock, so a finalizer may call it."""
        self._queue.append(pending := Pending(key, steps))
        return pending

    def commit(self, wanted: Pending | None = None) -> None:
        """Return once `wanted`, or all that is queued, is on disk. What fails stays queued."""
        failure = self._failure
        with self._lock:
            if wanted is not None and (wanted.is_written or wanted.is_lost):
                return
            if self._failure is not failure and self._failure is not None:  # do not each wait for it in turn
                raise LedgerUnavailable(str(self._failure))
            if not (batch := [self._queue.popleft() for _ in range(len(self._queue))]):
                return
            try:
                gone = self._ledger.append([(pending.key, step) for pending in batch for step in pending.steps])
            except BaseException as error:
                self._queue.extendleft(reversed(batch))
                self._failure = LedgerUnavailable(str(error)) if isinstance(error, LedgerUnavailable) else None
                raise
            self._failure = None
            for pending in batch:
                pending.is_lost = pending.key in gone
                pending.is_written = not pending.is_lost
