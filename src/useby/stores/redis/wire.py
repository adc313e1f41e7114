"""One connection: a command is a write and a hiredis parse.

Going through redis-py's connection costs about twice the CPU for a round trip, and its client four times. Its asyncio
client has no way for tasks to share a connection, and neither has a public way to hand over its socket.
"""

import socket
from collections.abc import Callable
from typing import Any, cast

import hiredis
import redis

from useby.stores.redis.dial import dial
from useby.stores.redis.url import Address, Settings

Command = tuple[bytes | str | int | float, ...]

pack = cast(Callable[[Command], bytes], hiredis.pack_command)

_READ_BYTES = 2**17


class Wire:
    def __init__(self, opened: socket.socket) -> None:
        self.socket, self._patience = opened, opened.gettimeout()
        self.replies: Any = hiredis.Reader(replyError=redis.ResponseError)
        self._buffer = bytearray(_READ_BYTES)

    def exchange(self, request: bytes, patience: float, count: int = 1) -> Any:
        """The last of `count` replies, which may be an error. `patience` bounds each silence, not the whole."""
        if patience != self._patience:
            self.socket.settimeout(patience)
            self._patience = patience
        sent = self.socket.send(request)
        while sent < len(request):
            sent += self.socket.send(memoryview(request)[sent:])
        self.receive()
        for _ in range(count):
            while (reply := self.replies.gets()) is False:
                self.receive()
        return reply

    def ask(self, command: Command, patience: float) -> Any:
        if isinstance(reply := self.exchange(pack(command), patience), Exception):
            raise reply
        return reply

    def receive(self) -> None:
        if not (size := self.socket.recv_into(self._buffer)):
            raise ConnectionResetError("Redis closed the connection")
        self.replies.feed(self._buffer, 0, size)

    def close(self) -> None:
        """With no shutdown, which after a fork would end the parent's connection too."""
        self.socket.close()

    __del__ = close


def connect(settings: Settings, address: Address, patience: float, *, is_sentinel: bool = False) -> Wire:
    wire, logins = Wire(dial(address, settings.tls, patience)), settings.logins
    username, password = logins.get("username"), logins.get("password")
    if is_sentinel and ("sentinel_password" in logins or "sentinel_username" in logins):
        username, password = logins.get("sentinel_username"), logins.get("sentinel_password")
    elif is_sentinel and (not password or wire.exchange(pack(("PING",)), patience) == b"PONG"):
        return wire
    if password:
        _log_in(wire, (username, password) if username else (password,), patience)
    elif username:  # in "redis://word@host", redis-cli takes it for the password, and redis-py for a user with none
        try:
            _log_in(wire, (username,), patience)
        except redis.ResponseError:
            _log_in(wire, (username, ""), patience)
    if settings.db and not is_sentinel:
        wire.ask(("SELECT", settings.db), patience)
    return wire


def _log_in(wire: Wire, login: tuple[str, ...], patience: float) -> None:
    if isinstance(reply := wire.exchange(pack(("AUTH", *login)), patience), Exception):
        # A server that lacks AUTH quotes its arguments back.
        raise redis.ResponseError(str(reply).partition(", with args")[0])
