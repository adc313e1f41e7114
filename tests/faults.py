"""A store that fails on demand, and shorter real-time waits."""

import sys

import useby.cache  # noqa: F401 (a module first loaded while a length is shortened would keep it)
from useby.core.store import Store

METHODS = [*sorted(Store.__abstractmethods__), "sweep", "check"]


class Faulty(Store):
    """Passes each call to a real store, unless its name is in `failing`."""

    def __init__(self, store):
        self.store, self.failing, self.refused = store, set(), []

    def fail(self, *names):
        self.failing = set(names or METHODS)

    def mend(self):
        self.failing = set()

    @property
    def signal(self):
        return self.store.signal

    def close(self):
        self.store.close()

    async def perform(self, method, *args):
        return method(*args)


def _passing_on(name):
    def method(self, *args, **kwargs):
        if name in self.failing:
            self.refused.append(name)
            raise ConnectionError("the test has cut the store off")
        return getattr(self.store, name)(*args, **kwargs)

    method.__name__ = name
    return method


for _name in METHODS:
    setattr(Faulty, _name, _passing_on(_name))
Faulty.__abstractmethods__ = frozenset()


def shorten(assign=setattr, **seconds):
    """Set real-time lengths, such as LEASE_SECONDS, wherever useby has imported them. Make the Cache afterwards."""
    for name, value in seconds.items():
        modules = [m for path, m in list(sys.modules.items()) if path.startswith("useby.") and name in vars(m)]
        assert modules, f"useby has no {name}"
        for module in modules:
            assign(module, name, value)
