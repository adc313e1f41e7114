import pytest
from ways import Async, Sync


@pytest.fixture(params=[Sync(), Async()], ids=["sync", "async"])
def way(request):
    return request.param


@pytest.fixture(params=["memory://", "sqlite:///store"], ids=["memory", "sqlite"])
def store_url(request):
    """Each kind of store that has a ledger beside it."""
    return request.param


@pytest.fixture
def shared_url():
    return "sqlite:///store"
