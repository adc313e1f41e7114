import pytest
from server.serving import KEY, Shop, address_of, client_of, serving

import useby


@pytest.fixture
def cache(tmp_path, clock):
    with useby.Cache(f"sqlite:///{tmp_path / 'store'}", clock=clock) as cache:
        yield cache


@pytest.fixture
def shop(cache):
    return Shop(cache)


@pytest.fixture
def operator(cache, monkeypatch):
    with serving(cache) as client:
        monkeypatch.setenv("USEBY_SERVER", address_of(client))
        monkeypatch.setenv("USEBY_SIGNING_KEY", KEY)
        yield client


@pytest.fixture
def stranger(operator):
    with client_of(operator.base_url) as client:
        yield client
