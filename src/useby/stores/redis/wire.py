"""One connection. redis-py opens it and logs in; after that, a command is a write and a hiredis parse.

Going through redis-py's connection costs about twice the CPU for a round trip, and its client four times. Its asyncio
client has no way for tasks to share a connection, so `Line` needs the socket in any case.
"""

import socket
from collections.abc import Callable
from typing import Any, cast

import hiredis
import redis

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
    host, port = address
    login = "sentinel_" if is_sentinel else ""
    options: dict[str, Any] = {
        "db": 0 if is_sentinel else settings.db,
        "username": settings.logins.get(login + "username"),
        "password": settings.logins.get(login + "password"),
        "socket_timeout": patience,
        "protocol": 2,
    }
    kind: Any = redis.UnixDomainSocketConnection
    if port:
        kind = redis.Connection if settings.tls is None else redis.SSLConnection
        options |= {"host": host, "port": port, "socket_keepalive": True, **(settings.tls or {})}
    else:
        options["path"] = host
    connection = kind(socket_connect_timeout=patience, **options)
    try:
        connection.connect()
    except redis.TimeoutError as error:
        raise TimeoutError("timed out") from error
    except redis.ResponseError as error:  # a server that lacks AUTH quotes its arguments back
        raise redis.ResponseError(str(error).partition(", with args")[0]) from None
    opened, connection._sock = connection._sock, None
    return Wire(opened)
