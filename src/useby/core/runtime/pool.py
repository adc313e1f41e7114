"""The one pool in which a cache asks sources behind its callers' backs: to refresh, to prefetch and to audit.

Such work is only ever a saving, so the pool refuses it sooner than let it pile up or press on a failing source.
A sync job runs on a thread, and an async one in a task on the loop that it came from. Neither inherits any context.
"""

import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Literal

from msgspec import Struct

from useby.core.base.io import AWAITING, complete
from useby.core.loops import Loop
from useby.core.runtime.store_client import StoreClient
from useby.core.runtime.worker import BackgroundWorker, log

MOST_RUNNING = 32
MOST_JOBS = 1_024  # running or waiting
FAILURES_BEFORE_PAUSE = 3
FIRST_PAUSE = 1.0  # seconds. It doubles with each further failure
LONGEST_PAUSE = 60.0
_IDLE_SECONDS = 60.0  # after which a thread ends
_WAIT_AT_CLOSE = 2.0

Ending = Literal["succeeded", "failed", "skipped"]
"""How a job went for its source. "skipped" says nothing of the source's health."""


class Budget(Struct, frozen=True):
    """How many jobs of one purpose a function may have at once."""

    purpose: str
    most_running: int
    most_jobs: int
    asks_sources: bool = True


class Job:
    """One piece of background work.

    Args:
        source: Names the function whose budget it spends, and whose failures pause it.
        work: Does it. Without a `loop`, it must never suspend.
        dropped: Is called if the pool takes the job, and then does not see it to its end.
    """

    def __init__(
        self,
        source: str,
        budget: Budget,
        work: Callable[[], Coroutine[Any, Any, Ending]],
        loop: Loop | None = None,
        dropped: Callable[[], object] = lambda: None,
    ) -> None:
        self.source = source
        self.budget = budget
        self.account = (source, budget.purpose)
        self.work = work
        self.loop = loop
        self.dropped = dropped
        self.task: Any = None
        self.handle: object = None  # an event loop holds its tasks only weakly


class BackgroundPool:
    """Runs jobs in the order that they came, as far as their budgets allow."""

    def __init__(self, worker: BackgroundWorker, client: StoreClient) -> None:
        self.is_enabled = True  # False where sources must not be asked behind the caller's back
        self._client = client
        self._start_empty()
        worker.every(0, self._drop_stalled)
        worker.at_end(self.close)
        worker.after_fork(self._start_empty)

    def _start_empty(self) -> None:
        # Entered directly: a Condition's `__enter__` is written in Python, so an interrupt could leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting: list[Job] = []
        self._running: set[Job] = set()
        self._idle_threads: list[SimpleQueue[Job | None]] = []  # the inbox of each
        self._jobs: Counter[tuple[str, str]] = Counter()  # by account, running or waiting
        self._failures: dict[str, tuple[int, float]] = {}  # by source, how many in a row, and the end of its pause

    @property
    def is_idle(self) -> bool:
        """Whether no job is running or waiting."""
        with self._lock:
            return not self._jobs

    def submit(self, job: Job) -> bool:
        """Take the job, unless it is over a budget or its source is paused. This never waits."""
        with self._lock:
            is_full = len(self._waiting) + len(self._running) >= MOST_JOBS
            is_over_budget = self._jobs[job.account] >= job.budget.most_jobs
            is_forbidden = job.budget.asks_sources and not self.is_enabled
            if is_full or is_over_budget or is_forbidden or self._is_paused(job.source):
                return False
            self._jobs[job.account] += 1
            self._waiting.append(job)
        self._start_jobs()
        return True

    def wait(self, seconds: float = _WAIT_AT_CLOSE) -> None:
        """Give the sync jobs so long to end. Async ones may need this very thread, so they are not waited for."""
        with self._lock:
            self._changed.wait_for(lambda: all(job.loop for job in (*self._running, *self._waiting)), seconds)

    def _is_paused(self, source: str) -> bool:
        return source in self._failures and self._client.clock() < self._failures[source][1]

    def _start_jobs(self) -> None:
        job = None
        try:
            while True:
                with self._lock:
                    if (job := self._next()) is None:
                        return
                    self._running.add(job)
                    self._waiting.remove(job)
                if self._is_paused(job.source) or not self._start(job):
                    self._end(job, None)
        except BaseException:  # an interrupt. A job that counts as running but never began would keep its room for good
            if job is not None:
                self._end(job, None)
            raise

    def _next(self) -> Job | None:
        """The oldest waiting job that has room to run."""
        if not self._waiting or len(self._running) >= MOST_RUNNING:
            return None
        running = Counter(job.account for job in self._running)
        return next((job for job in self._waiting if running[job.account] < job.budget.most_running), None)

    def _start(self, job: Job) -> bool:
        """False if its loop has stopped, or the interpreter is exiting."""

        def spawn() -> None:
            job.handle = contextvars.Context().run(AWAITING.spawn, lambda: self._run(job))

        if job.loop is not None:
            return job.loop.call(spawn)
        # To start a thread is to wait for it, which a reader should seldom have to do.
        with self._lock:
            if self._idle_threads:
                self._idle_threads.pop().put(job)
                return True
        thread = threading.Thread(target=self._serve, args=([job],), name="useby-pool", daemon=True)
        try:
            contextvars.Context().run(thread.start)
        except RuntimeError:
            return False
        return True

    def _serve(self, first: list[Job]) -> None:
        """A thread's life. Its first job comes in a list, so that the thread need not keep it."""
        inbox: SimpleQueue[Job | None] = SimpleQueue()
        job: Job | None = first.pop()
        while job is not None:
            # It is idle before its job is seen to end, so that the next job and `close` both find it.
            contextvars.Context().run(complete, self._run(job, partial(self._rest, inbox)))
            job = None
            try:
                job = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if inbox in self._idle_threads:
                        self._idle_threads.remove(inbox)
                        return
                job = inbox.get()  # one came at the last moment

    def _rest(self, inbox: "SimpleQueue[Job | None]") -> None:
        with self._lock:
            self._idle_threads.append(inbox)

    async def _run(self, job: Job, before_end: Callable[[], None] = lambda: None) -> None:
        ending: Ending | None = None
        try:
            if job in self._running:
                job.task = None if job.loop is None else AWAITING.worker()
                ending = await job.work()
        except Exception:
            log.exception("Background work for %s failed.", job.source)
        except BaseException:
            if job.loop is not None:  # it was cancelled. On a thread, `sys.exit` in a body ends only that job
                raise
        finally:
            before_end()
            if job in self._running:  # otherwise it was dropped, and this may be a finalizer
                self._end(job, ending)
                self._start_jobs()

    def _end(self, job: Job, ending: Ending | None) -> None:
        """`ending` is None for a job that was dropped."""
        with self._lock:
            if job in self._waiting:
                self._waiting.remove(job)
            elif job not in self._running:
                return
            self._running.discard(job)
            self._jobs -= Counter([job.account])
            if ending == "succeeded":
                self._failures.pop(job.source, None)
            elif ending == "failed" and not self._is_paused(job.source):
                self._count_failure(job.source)
            self._changed.notify_all()
        if ending is None:
            job.dropped()

    def _count_failure(self, source: str) -> None:
        count = self._failures.get(source, (0, 0.0))[0] + 1
        pause = 0.0
        if count >= FAILURES_BEFORE_PAUSE:
            doublings = min(count - FAILURES_BEFORE_PAUSE, 32)
            pause = min(FIRST_PAUSE * 2**doublings, LONGEST_PAUSE)
        self._failures[source] = (count, self._client.clock() + pause)

    def _drop_stalled(self) -> None:
        """`run_until_complete` leaves tasks unfinished, and readers on other threads must not wait for their leases."""
        with self._lock:
            stalled = [job for job in self._running if job.loop is not None and not job.loop.is_running]
        for job in stalled:
            self._end(job, None)
            if job.loop is not None and job.task is not None:
                job.loop.cancel(job.task)
                for lease in list(self._client.leases.values()):
                    if lease.worker is job.task:
                        self._client.abandon(lease)
        self._start_jobs()

    def close(self) -> None:
        """Drop the jobs that are waiting, and give those that are running a moment to end."""
        with self._lock:
            waiting = list(self._waiting)
        for job in waiting:
            self._end(job, None)
        self.wait()
        with self._lock:
            while self._idle_threads:
                self._idle_threads.pop().put(None)
