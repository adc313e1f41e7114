"""The store that hosts share: Redis 7 and later, or Valkey."""

from useby.core.errors import missing_extra

try:
    from useby.stores.redis.store import RedisStore
except ModuleNotFoundError as error:
    raise missing_extra("redis", error) from error

__all__ = ["RedisStore"]
