import pytest
from faults import shorten
from hosts import Host

import useby.core.keeper  # noqa: F401  (loaded, so that its tick can be shortened)


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def host(request, monkeypatch):
    """Makes hosts that have a Cache each, and share one source."""
    shorten(monkeypatch.setattr, TICK_SECONDS=0.01)
    hosts = []

    def make(url, **settings):
        hosts.append(Host(url, request.param, hosts[0].source if hosts else {}, **settings))
        return hosts[-1]

    yield make
    for each in hosts:
        each.close()
