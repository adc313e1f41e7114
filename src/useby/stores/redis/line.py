"""One connection that all of an event loop's tasks share. What they ask at the same time goes out together."""

import asyncio
import ssl
from collections import deque
from contextlib import suppress
from contextvars import Context
from typing import Any

from useby.stores.redis.wire import Wire

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Redis can start on these while the loop runs the next tasks.
_BATCH = 16
# Connecting takes several round trips, and each has a timeout of its own.
_OPENING_STEPS = 10


class Line:
    """It runs on callbacks, so it leaves no task behind for the loop's owner to cancel."""

    def __init__(self, loop: asyncio.AbstractEventLoop, opening: "asyncio.Future[Wire]") -> None:
        self.loop, self.is_usable = loop, True
        self._wire: Wire | None = None
        self._waiting: deque[asyncio.Future[Any]] = deque()
        self._unsent = bytearray()
        self._is_flush_due = self._is_blocked = False
        self._patience = self._heard_at = 0.0
        self._watchdog: asyncio.TimerHandle | None = None
        self._context = Context()  # so that no caller's context is kept alive
        opening.add_done_callback(self._opened, context=self._context)

    def send(self, request: bytes, patience: float, count: int = 1) -> "asyncio.Future[Any]":
        """The last of `count` replies, which may be an error."""
        waiting, is_alone = self._waiting, not self._waiting
        for _ in range(count):
            waiting.append(reply := self.loop.create_future())
            if (count := count - 1) > 0:
                reply.cancel()
        self._unsent += request
        if is_alone:
            self._patience, self._heard_at = patience, self.loop.time()
            if self._watchdog is None:
                self._watchdog = self.loop.call_later(patience, self._watch, context=self._context)
        elif patience > self._patience:
            self._patience = patience
        if is_alone or not len(waiting) % _BATCH:
            self._flush()
        elif not self._is_flush_due:
            self._is_flush_due = True
            self.loop.call_soon(self._flush, context=self._context)
        return reply

    def retire(self) -> None:
        """From any thread: close once what was asked has been answered."""
        self.is_usable = False
        try:
            self.loop.call_soon_threadsafe(self._close_if_idle, context=self._context)
        except RuntimeError:  # the loop has closed
            if self._wire is not None:
                self._wire.close()

    def _opened(self, opening: "asyncio.Future[Wire]") -> None:
        if (error := opening.exception()) is not None:
            self._fail(error)
        elif self.is_usable or self._waiting:
            self._wire, self._heard_at = opening.result(), self.loop.time()
            self._wire.socket.setblocking(False)
            self.loop.add_reader(self._wire.socket, self._read)
            self._flush()

    def _flush(self) -> None:
        self._is_flush_due = False
        if (wire := self._wire) is None or not self._unsent:
            return
        try:
            del self._unsent[: wire.socket.send(self._unsent)]
            if self._is_blocked:
                self._heard_at = self.loop.time()
        except _WOULD_BLOCK:
            pass
        except OSError as error:
            return self._fail(error)
        if self._is_blocked != bool(self._unsent):
            self._is_blocked = bool(self._unsent)
            if self._is_blocked:
                self.loop.add_writer(wire.socket, self._flush)
            else:
                self.loop.remove_writer(wire.socket)

    def _read(self) -> None:
        if (wire := self._wire) is None:
            return
        try:
            wire.receive()
            while (reply := wire.replies.gets()) is not False:
                if not (future := self._waiting.popleft()).done():
                    future.set_result(reply)
        except _WOULD_BLOCK:
            return
        except Exception as error:
            return self._fail(error)
        self._heard_at = self.loop.time()
        if not self.is_usable:
            self._close_if_idle()

    def _watch(self) -> None:
        self._watchdog = None
        # The silence may be the loop's own: something blocked it while Redis was ready.
        if self._unsent and not self._is_blocked and self._wire is not None:
            self._heard_at = self.loop.time()
        self._flush()
        self._read()
        if not self._waiting:
            return
        left = self._heard_at + self._patience * (1 if self._wire else _OPENING_STEPS) - self.loop.time()
        if left > 0:
            self._watchdog = self.loop.call_later(min(left, self._patience), self._watch, context=self._context)
        else:
            self._fail(TimeoutError("timed out"))

    def _close_if_idle(self) -> None:
        if not self._waiting and (wire := self._wire) is not None:
            self._wire = None
            self.loop.remove_reader(wire.socket)
            self.loop.remove_writer(wire.socket)
            wire.close()

    def _fail(self, error: BaseException) -> None:
        self.is_usable = False
        while self._waiting:
            with suppress(asyncio.InvalidStateError):
                self._waiting.popleft().set_exception(error)
        self._close_if_idle()
