"""Which server holds the history of invalidations, and for how long that may be believed.

A primary that has been replaced does not know it at once, and goes on answering. So a process believes in a
primary only for TRUST_SECONDS after most of the sentinels or nodes named it, and a new primary is not used until
that long has passed. No two are ever in use together.

redis-py's Sentinel and Cluster clients cannot give that: they believe the first node that answers, and keep to the
primary that it named until a command fails.
"""

import math
import threading
import time
from bisect import bisect_right
from collections import Counter
from typing import Any

from redis import ResponseError
from redis.crc import key_slot

from useby.stores.redis.url import Address, Settings, show
from useby.stores.redis.wire import Wire, connect

TRUST_SECONDS = 1.5
_MOST_WITNESSES = 5
_FAILURE_SHARED_SECONDS = 0.05


class Standalone:
    quarantine = 0.0
    trusted_until = float("inf")
    term = 0  # how many times the primary has changed

    def __init__(self, settings: Settings, history_key: str) -> None:
        self.primary = settings.addresses[0]

    def confirm(self, patience: float, *, again: bool = False) -> None:
        """Make `primary` trusted, or raise. With `again`, ask even if it still is."""

    def distrust(self) -> None:
        """The primary has failed, or has said that it is not one."""

    def owner(self, key: str) -> Address:
        return self.primary

    def primaries(self) -> list[Address]:
        return [self.primary]

    def close(self) -> None:
        pass


class _Elected(Standalone):
    quarantine = TRUST_SECONDS + 0.1
    trusted_until = 0.0

    def __init__(self, settings: Settings, history_key: str) -> None:
        super().__init__(settings, history_key)
        self._settings, self._history_key = settings, history_key
        self._witnesses = list(settings.addresses)
        self._wires: dict[Address, Wire] = {}
        self._silent: set[Address] = set()
        self._failure = (0.0, "")
        self._lock = threading.Lock()

    def confirm(self, patience: float, *, again: bool = False) -> None:
        if not self._lock.acquire(timeout=patience):
            raise TimeoutError("timed out while looking for the primary")
        try:
            began = time.monotonic()
            if again or began >= self.trusted_until:
                if began < self._failure[0]:  # callers who queued for one attempt share its outcome
                    raise ConnectionError(self._failure[1])
                give_up_at = math.inf if again else began + 0.9 * patience  # only the keeper waits for them all
                if (primary := self._elect(patience / 2, give_up_at)) != self.primary:
                    self.primary, self.term = primary, self.term + 1
                self.trusted_until = began + TRUST_SECONDS
        finally:
            self._lock.release()

    def distrust(self) -> None:
        self.trusted_until = 0.0

    def close(self) -> None:
        self._wires = {}

    def _elect(self, patience: float, give_up_at: float) -> Address:
        votes: Counter[Address] = Counter()
        asked: set[Address] = set()
        problem = "they disagree"
        while left := [witness for witness in self._witnesses if witness not in asked]:
            asked.add(witness := min(left, key=self._silent.__contains__))
            try:
                votes[named := self._hear(witness, patience)] += 1
            except Exception as error:
                self._silent.add(witness)
                problem = f"{show(witness)}: {error}"
                if time.monotonic() >= give_up_at:
                    break
                continue
            self._silent.discard(witness)
            if 2 * votes[named] > len(self._witnesses):
                return named
        if len(self._witnesses) == 2 and votes.total() == 1:  # two can form no majority once one is down
            return next(iter(votes))
        problem = f"no majority of the {self._settings.kind}'s nodes names one primary ({problem})"
        self._failure = (time.monotonic() + _FAILURE_SHARED_SECONDS, problem)
        raise ConnectionError(problem)

    def _hear(self, witness: Address, patience: float) -> Address:
        if (wire := self._wires.pop(witness, None)) is None:
            wire = connect(self._settings, witness, patience, is_sentinel=self._settings.kind == "sentinel")
        named = self._question(wire, witness, patience)
        self._wires[witness] = wire
        return named

    def _question(self, wire: Wire, witness: Address, patience: float) -> Address:
        raise NotImplementedError


class Sentinel(_Elected):
    def _question(self, wire: Wire, witness: Address, patience: float) -> Address:
        if (named := wire.ask(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._settings.service), patience)) is None:
            raise ResponseError(f"it knows no service named {self._settings.service!r}")
        return named[0].decode(), int(named[1])


class Cluster(_Elected):
    _ranges: tuple[list[int], list[Address]] = ([], [])

    def owner(self, key: str) -> Address:
        starts, owners = self._ranges
        return owners[bisect_right(starts, key_slot(key.encode())) - 1]

    def primaries(self) -> list[Address]:
        return list(dict.fromkeys(self._ranges[1]))

    def _question(self, wire: Wire, witness: Address, patience: float) -> Address:
        def address(node: list[Any]) -> Address:
            return (node[0] or b"").decode() or witness[0], node[1]

        if not (ranges := sorted(wire.ask(("CLUSTER", "SLOTS"), patience), key=lambda each: each[0])):
            raise ResponseError("its cluster has no slots assigned")
        self._ranges = [each[0] for each in ranges], [address(each[2]) for each in ranges]
        replicas = sorted({address(node) for each in ranges for node in each[3:]})
        self._witnesses = [*self.primaries(), *(replicas if len(self.primaries()) < 3 else ())][:_MOST_WITNESSES]
        return self.owner(self._history_key)

    def _elect(self, patience: float, give_up_at: float) -> Address:
        try:
            return super()._elect(patience, give_up_at)
        except ConnectionError:
            if self._silent.issuperset(self._witnesses):  # every node has moved, and the URL's names may follow them
                self._witnesses = list(self._settings.addresses)
            raise


def topology_of(settings: Settings, history_key: str) -> Standalone:
    return {"sentinel": Sentinel, "cluster": Cluster}.get(settings.kind, Standalone)(settings, history_key)
