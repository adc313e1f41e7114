"""The reference agent's day on Redis and PostgreSQL, with Redis killed for an hour of it.

python benchmarks/reference.py [--questions N]
"""

import argparse
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path += [str(ROOT / "tests"), str(ROOT / "examples" / "reference")]

import day  # noqa: E402
from servers import PostgresServer, RedisServer  # noqa: E402


@contextmanager
def killed(redis):
    """It comes back from a snapshot, so the day's statistics survive. Its entries must not."""
    redis.client.save()
    redis.kill()
    yield
    redis.start()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--questions", type=int, default=1200)
    questions = parser.parse_args().questions
    with RedisServer() as redis, PostgresServer() as postgres:
        day.report(*day.compare(questions, redis.url, postgres.new_database(), partial(killed, redis)))
