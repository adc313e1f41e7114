"""Opens a socket to a server, and waits no longer than it is told to: not even for DNS."""

import os
import socket
import ssl
import threading
import time
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address

from useby.stores.redis.url import Address, Tls


class _Name:
    """`getaddrinfo` takes no timeout, so a thread asks. An answer that comes late serves the next caller."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._thread: threading.Thread | None = None
        self._answer: list[str] | Exception = TimeoutError(f"timed out while looking up {host}")
        self.silent_at: dict[str, float] = {}

    def resolve(self, patience: float) -> list[str]:
        with suppress(ValueError):
            return [str(ip_address(self._host))]
        try:
            if (thread := self._thread) is None or not thread.is_alive():
                (thread := threading.Thread(target=self._ask, name="useby-dns", daemon=True)).start()
                self._thread = thread
            thread.join(patience / 8 if isinstance(self._answer, list) else patience)
        except RuntimeError:  # the interpreter is exiting
            self._ask()
        if isinstance(answer := self._answer, Exception):
            raise answer.with_traceback(None)
        self.silent_at = silent_at = {ip: self.silent_at.get(ip, 0.0) for ip in answer}
        return sorted(silent_at, key=silent_at.__getitem__)

    def _ask(self) -> None:
        try:
            self._answer = [str(each[4][0]) for each in socket.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)]
        except (OSError, UnicodeError) as error:
            self._answer = ConnectionError(f"cannot look up {self._host}: {error}")


_name = lru_cache(1024)(_Name)


def dial(address: Address, tls: Tls | None, patience: float) -> socket.socket:
    host, port = address
    opened = _dial_tcp(_name(host), port, patience) if port else socket.socket(socket.AF_UNIX)
    try:
        if not port:
            opened.settimeout(patience)
            opened.connect(host)
        if tls is None:
            return opened
        written_at = tuple(os.stat(path).st_mtime_ns for path in tls.files())  # certificates are renewed in place
        return _context(tls, written_at).wrap_socket(opened, server_hostname=host)
    except BaseException:
        opened.close()
        raise


def _dial_tcp(name: _Name, port: int, patience: float) -> socket.socket:
    for ip in (ips := name.resolve(patience)):
        try:
            opened = socket.create_connection((ip, port), patience)
            break
        except TimeoutError:
            name.silent_at[ip] = time.monotonic()  # the next attempt starts with another address
            raise
        except OSError:
            if ip == ips[-1]:
                raise
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return opened


@lru_cache(16)
def _context(tls: Tls, written_at: tuple[int, ...]) -> ssl.SSLContext:
    """Loading the system's authorities takes tens of milliseconds."""
    context = ssl.create_default_context()
    context.check_hostname = tls.check_hostname
    context.verify_mode = ssl.CERT_REQUIRED if tls.is_verified else ssl.CERT_NONE
    if tls.ca_certs or tls.ca_path:
        context.load_verify_locations(tls.ca_certs, tls.ca_path)
    if tls.certfile:
        context.load_cert_chain(tls.certfile, tls.keyfile, tls.password or "")  # None would prompt on the terminal
    return context
