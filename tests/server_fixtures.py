"""Fixtures for real servers. Each starts when a test first asks for it, and stops with the session."""

import os

import pytest
from servers import Cluster, PostgresServer, RedisServer, Sentinels


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis(redis_server):
    """An empty Redis: its `url`, and a redis-py `client`."""
    redis_server.client.flushall()
    return redis_server


@pytest.fixture
def own_redis():
    """A Redis that the test may kill, freeze or configure."""
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def redis_deployment(request):
    """$TEST_TOPOLOGY moves every test that takes `redis_url` to Sentinel or Cluster."""
    if not (topology := os.environ.get("TEST_TOPOLOGY")):
        yield request.getfixturevalue("redis_server")
        return
    with {"sentinel": lambda: Sentinels(down_after_ms=60_000), "cluster": Cluster}[topology]() as deployment:
        yield deployment


@pytest.fixture
def redis_url(redis_deployment):
    """An empty Redis store, with a timeout that a loaded machine will not reach."""
    return f"{redis_deployment.url}?prefix=test-{os.urandom(4).hex()}&timeout=20s"


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database."""
    return postgres_server.new_database()
