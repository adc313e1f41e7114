"""Joins work ahead to an engine. An engine has none of it until one of its functions opts in."""

import math
import threading
from typing import Any

from useby.core.engine.ahead.catalogue import Catalogue
from useby.core.engine.ahead.dispatch import Dispatcher
from useby.core.engine.ahead.prefetch import MOST_TENANTS, Prefetcher
from useby.core.engine.ahead.refresh import Refresher
from useby.core.engine.call import Call
from useby.core.engine.engine import Engine, Function
from useby.core.model.entry import Entry
from useby.core.model.freshness import Lookup
from useby.core.model.result import Result
from useby.core.runtime.worker import log, weakly

# The fast path tells nobody of its hits, so it leaves one to the general path this often, in seconds.
_LONGEST_UNSEEN = 1.0


class Coordinator:
    """The engine's `WorkAhead`, which documents each public method."""

    def __init__(self, engine: Engine, overridden: Any = None) -> None:
        self._engine = engine
        self._catalogue: Catalogue = Catalogue() if overridden is None else overridden._catalogue
        self._dispatcher = Dispatcher(engine)
        self._refresher = Refresher(engine, self._catalogue, self._dispatcher)
        self._prefetcher = Prefetcher(engine, self._catalogue, self._dispatcher)
        self._tending = threading.Lock()  # when `tend` returns, all that was due is in the pool, whoever put it there
        engine.worker.every(engine.timings.flush, weakly(self._prefetcher.share))
        engine.worker.every(engine.timings.watch, weakly(self.tend))
        engine.worker.at_end(weakly(self._close))
        engine.worker.after_fork(weakly(self._forked))

    def add(self, function: Function) -> None:
        if function.contract.prefetch:
            self.expect_prefetch()
        self._catalogue.add(function)

    def expect_prefetch(self) -> None:
        if not self._catalogue.has_prefetch:
            self._catalogue.has_prefetch = True
            self._engine.hot.clear()  # the fast path would hide their hits

    def served(self, call: Call, lookup: Lookup, entry: Entry) -> float:
        self._dispatcher.count_read(call.key, entry, lookup.now)
        contract = call.function.contract
        until = math.inf
        if contract.refresh_ahead:
            until = min(self._refresher.count_hit(call, lookup, entry), lookup.now + _LONGEST_UNSEEN)
        if self._catalogue.has_prefetch and contract.kind == "tool":
            # The next reader of a shared entry may be in another conversation.
            until = -math.inf if contract.shared else min(until, lookup.now + _LONGEST_UNSEEN)
        return until

    def delivered(self, call: Call, result: Result[Any], is_cacheable: bool) -> None:
        if call.background is not None:
            return
        if result.source == "live":
            self._dispatcher.write_off_replaced(call.key)
        if is_cacheable and self._catalogue.has_prefetch:
            try:
                self._prefetcher.saw(call, result)
            except Exception:  # a guess must never cost the caller its result
                log.exception("Nothing was prefetched after %s.", call.function.name)

    def tend(self) -> None:
        with self._tending:
            now = self._engine.clock()
            self._dispatcher.write_off_ended(now)
            self._refresher.tend(now)

    def _close(self) -> None:
        self._refresher.forget_all()
        self._engine.pool.close()
        self._dispatcher.write_off_ended(math.inf)
        self._prefetcher.share(MOST_TENANTS)
        self._prefetcher.forget_all()

    def _forked(self) -> None:
        self._tending = threading.Lock()
        self._refresher.forget_all()
        self._prefetcher.forget_all()
        self._dispatcher.unused.clear()
