"""A real server in a thread, and a small shop whose traffic it shows."""

import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from tempfile import TemporaryFile

import httpx2
import uvicorn
from servers import HOST, wait_until

import useby
from useby.server.app import make_app
from useby.server.listen import configuration

TOKEN = "the-operators-token"
KEY = "the-first-signing-key"


@contextmanager
def serving(cache, contract=None):
    """A client that holds the operator's token."""
    with socket.create_server((HOST, 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(configuration(make_app(cache, TOKEN, contract)))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            with client_of(f"http://{HOST}:{listener.getsockname()[1]}", TOKEN) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def client_of(address, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx2.Client(base_url=address, headers=headers, trust_env=False, verify=False, timeout=60)


def address_of(client):
    return str(client.base_url).rstrip("/")


class Shop:
    def __init__(self, cache):
        self.cache, self.prices, self.fetches = cache, {"kettle": 10}, []
        prices, fetches = self.prices, self.fetches

        @cache.tool(volatility="hours-fresh", reads="price:{item}")
        def price(item):
            fetches.append(item)
            useby.cite("The catalogue", "https://shop.example/prices")
            return prices.get(item, 0)

        @cache.answer(volatility="days-fresh", model="m", prompt="p")
        def ask(item):
            useby.cost(usd=0.25)
            return f"The {item} costs {price(item)}."

        @cache.tool(volatility="static")
        def echo(value):
            return value

        self.price, self.ask, self.echo = price, ask, echo

    def flush(self):
        self.cache.home.statistics.flush()
        self.cache.archive.flush()


@contextmanager
def started(*arguments, until, **options):
    """A `useby` command, once it has printed `until`. At the end it is interrupted, and its `log` is read."""
    with TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "useby", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, **options) as process:
            try:
                process.said = ""
                while until not in process.said:
                    if not (line := process.stdout.readline()):
                        log.seek(0)
                        raise AssertionError(log.read())
                    process.said += line
                yield process
            finally:
                process.send_signal(signal.SIGINT)
        log.seek(0)
        process.log = log.read()
