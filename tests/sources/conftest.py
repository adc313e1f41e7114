import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Site(ThreadingHTTPServer):
    """On the loopback address. A page is a status, headers and a body, or a function that writes its own reply."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.pages, self.log, self.asked = f"http://127.0.0.1:{self.server_port}", {}, [], []

    def put(self, path, body="", status=200, etag=True, **headers):
        body = body.encode() if isinstance(body, str) else body
        headers = {"Content-Type": "text/html"} | {name.replace("_", "-"): value for name, value in headers.items()}
        if etag:
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
        self.pages[path] = status, headers, body
        return self.url + path

    def article(self, path, text, advert="Buy shoes", **more):
        page = f'<html><title>News</title><body><div class="ad">{advert}</div><main><p>{text}</p></main></body></html>'
        return self.put(path, page, **more)

    def statuses(self):
        """Of the replies since it was last asked."""
        found, self.log = self.log, []
        return sorted(found)

    def handle_error(self, *_):
        """A client that has had enough hangs up."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.headers)
        page = self.server.pages.get(self.path, (404, {}, b""))
        if callable(page):
            return page(self)
        status, headers, body = page
        for given, asked in (("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")):
            if status == 200 and given in headers and headers[given] == self.headers[asked]:
                status, body = 304, b""
        self.server.log.append(status)
        self.send_response_only(status)
        for name, value in ({"Date": self.date_time_string(), "Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()
