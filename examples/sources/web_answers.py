"""Answers from the web that cost a search, a download or a model call only when that part is in doubt.

It serves its own small site, and a fake clock passes the days.
"""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import useby
from useby.sources.web import Page, ladder_stats, web_ladder
from useby.testing import FakeClock

news = {"release": "4.1", "advert": "Buy shoes"}


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = '<html><body><div class="ad">{advert}</div><p>Kettle {release} is out.</p></body></html>'.format(**news)
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(body.encode())


def search(question: str) -> list[str]:
    """Call your search API here."""
    print("  searching")
    return [f"http://127.0.0.1:{site.server_port}/releases"]


def answer(question: str, pages: list[Page]) -> str:
    """Call your model here."""
    print("  asking the model")
    return pages[0].text if pages else "I found nothing."


def after(wait: str) -> None:
    clock.advance(wait)
    result = ask.result("What is the latest release of Kettle?")
    print(f"after {wait}: {result.data} ({result.source})")


clock = FakeClock()
with HTTPServer(("127.0.0.1", 0), Site) as site, useby.Cache("memory://", clock=clock) as cache:
    threading.Thread(target=site.serve_forever, daemon=True).start()
    # Without allow=, it reads public addresses only.
    ask = web_ladder(cache, search, answer, model="your-model", prompt="Answer from the pages.", allow="127.0.0.1")
    after("0s")
    after("5m")
    news["advert"] = "Buy hats"
    after("6h")
    news["release"] = "4.2"
    after("12h")
    print(ladder_stats(cache))
    site.shutdown()
