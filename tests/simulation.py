"""Two Caches on one store take seeded, interleaved steps, and an oracle judges every value that they return.

Each body stops at several points, and only one runs at a time, so a seed fixes the order of events.
To try a store, pass it to `Simulation`.
"""

import random
from collections import Counter, defaultdict
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from faults import Faulty
from ways import Gate, until, wait

import useby
from useby.core.fingerprint import Transparent
from useby.core.scope import current
from useby.testing import FakeClock

TENANTS, ITEMS = ("acme", "zenith"), ("a", "b")
TOOL_TTL, ANSWER_TTL = 60, 400
MOST_JOBS = 4


class Wrong(AssertionError):
    """The oracle's verdict."""


class Oracle:
    """Every item has a version, which only grows. The oracle knows the oldest that each reader may be given."""

    def __init__(self, clock):
        self.clock = clock
        self.version = dict.fromkeys(ITEMS, 0)
        self.replaced_at = {}
        self.floors = [defaultdict(int), defaultdict(int)]  # for each Cache, by tool, tenant and item
        self.pending = Counter()

    def change(self, item):
        self.replaced_at[item, self.version[item]] = self.clock()
        self.version[item] += 1
        return self.version[item]

    def outdate(self, clients, tools, tenants, item, version):
        for key in [(tool, tenant, item) for tool in tools for tenant in tenants]:
            for client in clients:
                self.floors[client][key] = max(self.floors[client][key], version)

    def expect(self, client, tenant, freshness):
        """A judge for a read that starts now."""
        began, floors, current = self.clock(), self.floors[client].copy(), dict(self.version)
        pending = +self.pending

        def judge(facts, result):
            lifetimes = 2 if freshness == "stale-ok" and (result is None or result.is_stale) else 1
            if result is not None and result.is_stale and freshness != "stale-ok":
                raise Wrong("a stale value was not asked for")
            for tool, owner, item, version in facts:
                if owner != tenant:
                    raise Wrong(f"{tenant} got a value of {owner}")
                if tool == "answer":  # its version is when it was made
                    if version <= began - ANSWER_TTL * lifetimes:
                        raise Wrong("an answer outlived its own lifetime")
                    continue
                if version < floors[tool, tenant, item]:
                    raise Wrong(f"{tool}({item}) is from before an invalidation, or before newer bytes were seen")
                if version < current[item] and (freshness == "strict" or tool == "now"):
                    raise Wrong(f"{tool}({item}) did not ask its source")
                if version < current[item] and item in pending and self.pending[item]:
                    raise Wrong(f"{tool}({item}) was served while an action was writing it")
                replaced_at = self.replaced_at.get((item, version), self.clock())
                if replaced_at <= began - TOOL_TTL * lifetimes:
                    raise Wrong(f"{tool}({item}) outlived its lifetime")
                if result is not None and replaced_at < result.as_of.timestamp():
                    raise Wrong(f"{tool}({item}) is older than as_of says")

        return judge


@dataclass
class Job:
    stops: bool
    stopped: Future  # done when it next stops, or ends
    gate: Gate | None = None
    handle: object = None


TOOLS = ("early", "late", "picky")


class Simulation(Transparent):
    def __init__(self, store, way, seed):
        self.way, self.seed, self.random, self.clock = way, seed, random.Random(seed), FakeClock()
        self.store, self.oracle = Faulty(store), Oracle(self.clock)
        self.caches = [useby.Cache(self.store, clock=self.clock, ledger=None) for _ in range(2)]
        self.functions = [self._define(cache) for cache in self.caches]
        self.jobs, self.history, self.keys, self.sources = [], [], [], Counter()
        self.fetches = 0
        self._running = None
        self._seen, self._owed = [], []

    async def run(self, steps):
        weights = {
            self.read: 50,
            self.resume: 25,
            self.act: 4,
            self.invalidate: 3,
            self.drift: 6,
            self.tick: 4,
            self.evict: 1,
            self.reset: 0.3,
            self.cut_off: 0.4,
            self.mend: 5,
            self.read_twice: 2,
        }
        try:
            for step in self.random.choices(list(weights), list(weights.values()), k=steps):
                await step()
            while self.jobs:
                await self.resume()
        except Wrong as error:
            raise Wrong("\n".join([f"{error} (seed {self.seed}), after:", *map(str, self.history[-25:])])) from None
        finally:
            self.store.mend()
            while self.jobs:
                with suppress(Wrong):
                    await self._resume(self.jobs[0], ConnectionError())
            for cache in self.caches:
                cache.close()

    def _define(self, cache):
        def tool(**options):
            return self.way.define(cache.tool(**{"volatility": "minutes-fresh", "max_wait": 0} | options))

        answer = self.way.define(
            cache.answer(volatility="hours-fresh", ttl=ANSWER_TTL, max_wait=0, model="m", prompt="p")
        )

        @tool(reads="item:{item}")
        async def early(item):
            return await self._fetch("early", item)

        @tool()
        async def late(item):
            facts = await self._fetch("late", item)
            useby.depends_on(f"item:{item}")
            return facts

        @tool(reads="item:{item}", store_if=lambda facts: facts[0][3] % 2)
        async def picky(item):
            return await self._fetch("picky", item)

        @tool(volatility="real-time")
        async def now(item):
            return await self._fetch("now", item)

        async def think(*calls):
            facts = [("answer", current.get().tenant, None, self.clock())]
            for function, item in calls:
                facts += await function(item)
                await self._stop()
            return facts

        @answer
        async def simple(item):
            return await think((early, item))

        @answer
        async def nested(item):
            return await think((simple, item), (late, ITEMS[0]))

        @answer
        async def live(item):
            return await think((picky, item), (now, item))

        @self.way.define(cache.action(writes="item:{item}"))
        async def write(item, written):
            is_held = not self.store.failing
            self.oracle.pending[item] += is_held
            try:
                await self._stop()
                written.append(self.oracle.change(item))
                await self._stop()
            finally:
                self.oracle.pending[item] -= is_held

        reads = {"early": early, "late": late, "picky": picky, "simple": simple, "nested": nested, "live": live}
        return reads | {"write": write}

    async def _fetch(self, tool, item):
        tenant, version = current.get().tenant, self.oracle.version[item]
        self.fetches += 1
        await self._stop()
        self._seen.append(([tool], [tenant], item, version))
        return [(tool, tenant, item, version)]

    # Scheduling

    async def _stop(self):
        job = self._running
        if job.stops and self.random.random() < 0.5:
            job.gate = Gate()
            job.stopped.set_result(False)
            await job.gate.pass_through()

    async def _start(self, work, *, stops):
        job = self._running = Job(stops, Future())

        async def run():
            try:
                with suppress(ConnectionError, self.way.Cancelled):
                    await work
            finally:
                job.stopped.set_result(True)

        self.jobs.append(job)
        job.handle = self.way.spawn(run())
        await self._follow(job)

    async def _resume(self, job, error):
        self._running, job.stopped = job, Future()
        if error is None:
            job.gate.open()
        elif error is self.way.Cancelled:
            self.way.cancel(job.handle, job.gate)
        else:
            job.gate.interrupt(error)
        await self._follow(job)

    async def _follow(self, job):
        has_ended = await wait(job.stopped)
        while self._seen:
            seen = self._seen.pop()
            self._owed.append(seen)
            self.oracle.outdate(() if self.store.failing else (0, 1), *seen)
        if has_ended:
            self.jobs.remove(job)
            await job.handle

    def _choose(self, step, *choices):
        chosen = [self.random.choice(each) for each in choices]
        self.history.append((step, *chosen))
        return chosen

    def _invalidated(self, client, tools, item, version):
        """While the store is down, only the Cache that invalidated is bound."""
        self.oracle.outdate([client] if self.store.failing else (0, 1), tools, TENANTS, item, version)
        self._owed.append((tools, TENANTS, item, version))

    async def _read(self, client, tenant, name, item, freshness, wants_result):
        function, judge = self.functions[client][name], self.oracle.expect(client, tenant, freshness)
        with self.caches[client].scope(tenant=tenant, freshness=freshness):
            result = await function.result(item) if wants_result else None
            judge(result.data if result else await function(item), result)
        if result:
            self.sources[result.source] += 1
            self.keys += [each.key for each in result.entry.inputs[:1]]

    # Steps

    async def read(self):
        names = [name for name in self.functions[0] if name != "write"]
        modes = ["best-effort"] * 8 + ["stale-ok"] * 5 + ["strict"]
        chosen = self._choose("read", (0, 1), TENANTS[:1] * 3 + TENANTS, names, ITEMS, modes, (False, True))
        await self._start(self._read(*chosen), stops=len(self.jobs) < MOST_JOBS)

    async def read_twice(self):
        """A cache that never hits would pass every other check."""
        if self.jobs or self.store.failing:
            return
        chosen = self._choose("read twice", (0, 1), TENANTS, ("early", "late", "simple", "nested"), ITEMS)
        for _ in range(2):
            fetches = self.fetches
            await self._start(self._read(*chosen, "best-effort", False), stops=False)
        if self.fetches != fetches:
            raise Wrong("a read that was repeated at once asked its source again")

    async def resume(self):
        if self.jobs:
            errors = [None] * 8 + [ConnectionError(), ConnectionError(), self.way.Cancelled]
            number, error = self._choose("resume", range(len(self.jobs)), errors)
            await self._resume(self.jobs[number], error)

    async def act(self):
        client, tenant, item = self._choose("act", (0, 1), TENANTS, ITEMS)

        async def write():
            written = []
            try:
                with self.caches[client].scope(tenant=tenant):
                    await self.functions[client]["write"](item, written)
            finally:
                self._invalidated(client, TOOLS, item, max(written, default=0))

        await self._start(write(), stops=True)

    async def invalidate(self):
        client, item, tool = self._choose("invalidate", (0, 1), ITEMS, (None, None, *TOOLS))
        version = self.oracle.change(item)
        with suppress(useby.StoreUnavailable):
            self.functions[client][tool].invalidate(item) if tool else self.caches[client].invalidate(f"item:{item}")
        self._invalidated(client, [tool] if tool else TOOLS, item, version)

    async def reset(self):
        if not self.store.failing:
            client, method = self._choose("reset", (0, 1), ("bump", "clear"))
            getattr(self.caches[client], method)()
            for item in ITEMS:
                self._invalidated(client, TOOLS, item, self.oracle.version[item])

    async def drift(self):
        """A change that nobody announces."""
        self.oracle.change(*self._choose("drift", ITEMS))

    async def tick(self):
        self.clock.advance(*self._choose("tick", (1, 10, 30, 65, 130)))

    async def evict(self):
        """Remove one input's entry or, if the store is small, push out entries or the record of invalidations."""
        [what], store, now = (
            self._choose("evict", ("input", "input", "entries", "tags")),
            self.store.store,
            self.clock(),
        )
        if what == "tags":
            store.invalidate([f"filler:{len(self.history)}:{number}" for number in range(400)])
        elif what == "entries":
            for number in range(5):
                store.set_note("-:filler", str(number), bytes(50_000), now, now + 1)
        elif self.keys and not self.jobs:
            store.settle(self.keys[-1], store.claim(self.keys[-1], (), 0, True, 5).ticket, "0" * 32, None)

    async def cut_off(self):
        self._choose("cut off")
        self.store.fail()

    async def mend(self):
        if self.store.failing:
            self._choose("mend")
            self.store.mend()
            # A keeper that met the outage an instant ago has yet to say so. Closing waits for it.
            for cache in self.caches:
                cache.close()
                cache.home.keeper.start()
            await until(lambda: all(cache.home.link.is_up for cache in self.caches))
            while self._owed:
                self.oracle.outdate((0, 1), *self._owed.pop())
