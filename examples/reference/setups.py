"""The ways in which the agent is cached. Its code is the same in all: each takes options away from its decorators."""

from contextlib import nullcontext
from dataclasses import dataclass

import useby
from useby.cli.demo.rivals import NoCache, PlainTTL, TagsAndPromptCache

# With no feed, nobody reports a write from elsewhere, so lifetimes must be short.
WITHOUT_FEED = {
    "stock": {"volatility": "minutes-fresh", "ttl": "5m"},
    "price": {"volatility": "hours-fresh", "ttl": "1h"},
    "article": {"volatility": "hours-fresh", "ttl": "6h"},
}
# Each of useby's rows adds one of these to the row above.
FEATURES = {
    "tools": "useby's tool cache",
    "answers": "+ answers and renewal",
    "wrap": "+ wrapped client",
    "feed": "+ change feed",
    "semantic": "+ semantic matching",
    "judge": "+ a judge",
}


@dataclass(frozen=True)
class Setup:
    title: str
    features: tuple[str, ...] = ()
    rival: type[NoCache] | None = None  # it does the caching, and useby is off


STACK = Setup("tags + prompt cache", rival=TagsAndPromptCache)
SETUPS = [
    Setup("no cache", rival=NoCache),
    Setup("one-hour TTL", rival=PlainTTL),
    STACK,
    Setup("the same, told of every write", ("feed",), TagsAndPromptCache),
    *(Setup(title, tuple(FEATURES)[:count]) for count, title in enumerate(FEATURES.values(), 1)),
]


class PartialCache(useby.Cache):
    """A `Cache` with only the features of one setup."""

    def __init__(self, setup: Setup, url: str, clock, **settings) -> None:
        super().__init__(url, clock=clock, mode="off" if setup.rival else "on", **settings)
        self.features = setup.features
        self.rival = (setup.rival or NoCache)(clock)

    def tool(self, **options):
        if "feed" in self.features:
            options["ttl"] = "1d"
        else:
            del options["feed"]
            options |= WITHOUT_FEED[options["reads"].partition(":")[0]]
        return both(super().tool(**options), self.rival.tool(**options))

    def action(self, **options):
        if "writes" not in options:  # a rival would have nothing to invalidate
            return super().action(**options)
        return both(super().action(**options), self.rival.action(**options))

    def answer(self, **options):
        if "judge" not in self.features:
            del options["verify"]
        if "semantic" not in self.features:
            del options["semantic"]
        if "answers" not in self.features:
            del options["window"]
            options["volatility"] = "real-time"
        return both(super().answer(**options), self.rival.answer(**options))

    def run(self, id):
        """Recording changes no count and takes time, so only the setup that is replayed does it."""
        return super().run(id) if self.features == SETUPS[-1].features else nullcontext()


def both(outer, inner):
    return lambda function: outer(inner(function))
