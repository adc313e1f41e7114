"""Carries a command to the right server and back, from a thread or a task, within a short timeout.

Nothing is sent to a primary that is no longer trusted, or on a connection to it that has not been greeted.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import redis
from redis.exceptions import AskError, MasterDownError, MovedError

from useby.core.ext import IO, fork
from useby.stores.redis.connection import Command, Connection, connect, is_hang_up, pack
from useby.stores.redis.greeting import Greeter, UnsupportedService
from useby.stores.redis.multiplexer import Multiplexer
from useby.stores.redis.topology import topology_of
from useby.stores.redis.url import Address, Settings

T = TypeVar("T")
# A server, and the term in which it holds the history. The term is None if it is only asked for a value.
Target = tuple[Address, int | None]

_MOST_IDLE = 64
_NOT_THE_PRIMARY = (redis.ReadOnlyError, MovedError, MasterDownError)
_ASKING = pack(("ASKING",))
# While Redis is known to be silent, whoever must still try it (an invalidation) waits this much of the timeout.
_SHARE_WHILE_SILENT = 0.125


class Client(fork.ForkAware):
    """The connections of one store: a pool for threads, and a multiplexer for each event loop."""

    def __init__(self, settings: Settings, history_key: str) -> None:
        self.settings = settings
        self.failed: set[Address] = set()
        self._history_key = history_key
        self.greeter = Greeter(history_key)
        self._timeout = settings.timeout
        self._start_unconnected()
        self.watch_forks()

    def forked(self) -> None:
        self._start_unconnected()

    def _start_unconnected(self) -> None:
        self.topology = topology_of(self.settings, self._history_key)
        self._idle: defaultdict[Target, deque[Connection]] = defaultdict(partial(deque, maxlen=_MOST_IDLE))
        self._multiplexers: dict[tuple[asyncio.AbstractEventLoop, Target], Multiplexer] = {}
        self._threads: ThreadPoolExecutor | None = None
        self._term = 0

    async def ask(self, io: IO, command: Command, to: str | Address | None = None, extra: float = 0.0) -> Any:
        """The reply of the primary, or of the server `to`, or of the one that owns the key `to`.

        `extra` is the time that a long command may take beyond the timeout. It is sent once more after a hang-up,
        since servers close connections that are idle or whose login has expired, or after a Cluster has redirected it.
        """
        request = pack(command)
        count = 1
        may_retry = True
        while True:
            if time.monotonic() >= self.topology.trusted_until:
                await self.off_loop(io, partial(self.topology.confirm, self._timeout))
            target = self._target(to)
            timeout = self._timeout
            try:
                if io.is_async:
                    return await self._multiplexer(target).send(request, timeout + extra, count)
                return self._exchange(target, request, timeout + extra, count)
            except redis.ResponseError as error:
                if not (may_retry and to is not None and isinstance(error, AskError | MovedError)):
                    if isinstance(error, _NOT_THE_PRIMARY):
                        self._drop(target[0], error, timeout)
                    raise
                to = (error.host or target[0][0], error.port)
                request = _ASKING + request
                count = 2
            except Exception as error:
                self._drop(target[0], error, timeout)
                if not (may_retry and self._may_be_outworn(error)):
                    raise
            may_retry = False

    def use(self, work: Callable[[Connection], T], to: Address | None = None) -> T:
        """Run `work` on a connection to the primary, or to the server `to`. It blocks, and retries as `ask` does."""
        may_retry = True
        while True:
            if time.monotonic() >= self.topology.trusted_until:
                self.topology.confirm(self._timeout)
            target = self._target(to)
            timeout = self._timeout
            try:
                connection = self._take(target)
                result = work(connection)
            except Exception as error:
                if not isinstance(error, redis.ResponseError) or isinstance(error, _NOT_THE_PRIMARY):
                    self._drop(target[0], error, timeout)
                if not (may_retry and self._may_be_outworn(error)):
                    raise
                may_retry = False
            else:
                self._idle[target].append(connection)
                return result

    def greet(self) -> tuple[int, int]:
        """Greet the primary again, and return its counter and epoch. It blocks."""
        return self.use(self._greet)

    async def off_loop(self, io: IO, work: Callable[[], T]) -> T:
        """Run something that blocks."""
        return await self._in_thread(work) if io.is_async else work()

    def recheck(self) -> None:
        """Renew the trust in the primary, and see that the servers which failed answer again. It blocks."""
        timeout = self.settings.timeout
        self.topology.confirm(timeout, again=True)
        if self.topology.term != self._term:
            self._term = self.topology.term
            self._disconnect()
        if self.failed and self.greeter.refusal is None:
            for address in self.failed.intersection(self.topology.primaries()):
                connect(self.settings, address, timeout).ask(("PING",), timeout)
            self.failed = set()
            self._timeout = timeout
            self._disconnect()  # a connection that is still being opened has the shortened timeout

    def close(self) -> None:
        """Let go of connections and threads. A later command opens them again."""
        self._disconnect()
        self.topology.close()
        threads = self._threads
        self._threads = None
        if threads is not None:
            threads.shutdown(wait=False)

    def _may_be_outworn(self, error: Exception) -> bool:
        """Whether a new connection may well succeed."""
        if self.settings.credential_provider is not None and isinstance(error, redis.AuthenticationError):
            return True
        return is_hang_up(error)

    def _target(self, to: str | Address | None) -> Target:
        if to is None:
            return self.topology.primary, self.topology.term
        if isinstance(to, str):
            return self.topology.owner(to), None
        return to, None

    def _take(self, target: Target) -> Connection:
        try:
            return self._idle[target].pop()
        except IndexError:
            pass
        return self._open(target)

    def _exchange(self, target: Target, request: bytes, timeout: float, count: int) -> Any:
        """A connection goes back only once it has been read to the end. Any other closes when it is let go of."""
        connection = self._take(target)
        reply = connection.exchange(request, timeout, count)[-1]
        self._idle[target].append(connection)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _multiplexer(self, target: Target) -> Multiplexer:
        loop = asyncio.get_running_loop()
        multiplexer = self._multiplexers.get((loop, target))
        if multiplexer is None or not multiplexer.is_usable:
            for key, old in list(self._multiplexers.items()):
                if old.loop.is_closed():
                    self._multiplexers.pop(key, old).retire()
            multiplexer = Multiplexer(loop, self._in_thread(partial(self._open, target)))
            self._multiplexers[loop, target] = multiplexer
        return multiplexer

    def _open(self, target: Target) -> Connection:
        if self.greeter.refusal is not None:
            raise UnsupportedService(self.greeter.refusal)
        address, term = target
        connection = connect(self.settings, address, self._timeout)
        if term is not None:
            self._greet(connection)
        return connection

    def _greet(self, connection: Connection) -> tuple[int, int]:
        return self.greeter.greet(connection, self.topology.quarantine, self._timeout)

    def _in_thread(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Not in the loop's own executor, which the application's tools may have filled."""
        if (threads := self._threads) is None:
            threads = self._threads = ThreadPoolExecutor(8, "useby-redis")
        return asyncio.get_running_loop().run_in_executor(threads, work)

    def _drop(self, address: Address, error: Exception, timeout: float) -> None:
        """After one failure, no connection is believed to be sound, and no primary to be current.

        `timeout` is what the failed command was given. To miss a shortened one is no news: the server may be back, and
        merely slower than that. Were it counted, each such command would undo the `recheck` that had just passed.
        """
        if isinstance(error, redis.TimeoutError | TimeoutError):
            if timeout < self.settings.timeout:
                return
            self._timeout = self.settings.timeout * _SHARE_WHILE_SILENT
        self.failed.add(address)
        self.topology.distrust()
        self._disconnect()

    def _disconnect(self) -> None:
        self._idle.clear()
        multiplexers = self._multiplexers
        self._multiplexers = {}
        for multiplexer in list(multiplexers.values()):
            multiplexer.retire()
