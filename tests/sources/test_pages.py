import gzip
import ssl
import threading

import pytest
import trustme

import useby
from useby.sources import Refused
from useby.sources.web import Page, PageUnavailable, async_page_reader, page_reader
from useby.sources.web.text import title_and_text

MONDAY, TUESDAY = "Mon, 01 Jan 2024 10:00:00 GMT", "Tue, 02 Jan 2024 10:00:00 GMT"


@pytest.fixture
def cache(clock):
    with useby.Cache("memory://", clock=clock) as cache:
        yield cache


@pytest.fixture
def read(cache):
    return page_reader(cache, allow="127.0.0.1")


@pytest.fixture
def summarise(cache, read):
    return cache.answer(volatility="static", model="m", prompt="p")(lambda url: read(url).text)


def test_an_expired_page_costs_a_conditional_get_in_any_process(shared_url, site, clock):
    url = site.article("/a", "Tea is 3 euros.")
    for _ in range(2):
        with useby.Cache(shared_url, clock=clock) as cache:
            read = page_reader(cache, allow="127.0.0.1")
            assert read(url) == Page(url, "News", "Tea is 3 euros.")
            result = read.result(url)
            assert (result.source, result.age) == ("cached", 0)
            assert [(each["publisher"], each["url"]) for each in result.envelope()["sources"]] == [("127.0.0.1", url)]
        clock.advance("5d")
    assert site.statuses() == [200, 304]


def test_last_modified_is_used_unless_it_is_the_second_of_sending(read, site, clock):
    old = site.article("/old", "one", etag=False, Last_Modified=MONDAY, Date=TUESDAY)
    new = site.article("/new", "one", etag=False, Last_Modified=MONDAY, Date=MONDAY)
    read(old), read(new), clock.advance("2h")
    site.article("/new", "two", etag=False, Last_Modified=MONDAY, Date=TUESDAY)
    assert (read(old).text, read(new).text) == ("one", "two")
    assert site.statuses() == [200, 200, 200, 304]


def test_last_modified_is_used_when_the_site_sends_no_date(read, site, clock):
    url = site.article("/a", "one", etag=False, Last_Modified=MONDAY, Date="")
    read(url), clock.advance("2h"), read(url)
    assert site.statuses() == [200, 304]


def test_an_answer_survives_adverts_and_timestamps_but_not_new_text(summarise, site, clock):
    sources = []
    for number, price in enumerate([3, 3, 4]):
        text = f"Tea is {price} euros.</p><p>Last updated: 2024-01-01 10:0{number}"
        sources.append(summarise.result(site.article("/a", text, advert=f"Offer {number}")))
        clock.advance("2h")
    assert [each.source for each in sources] == ["live", "renewed", "live"]
    assert sources[-1].data == "Tea is 4 euros."


@pytest.mark.parametrize(
    ("line", "is_kept"),
    [
        ("Last updated: 3rd March 2024, 10:15 am UTC", False),
        ("Updated 5 minutes ago", False),
        ("This page was generated at 2024-03-03T10:15:00Z.", False),
        ("Page rendered in 0.023 seconds", False),
        ("Departure: 10:15", True),
        ("10:15", True),
        ("Updated at 10:15: the bridge is closed", True),
        ("Updated: 3.12.1", True),
        ("Generated: 1200", True),
        ("Served 11:00 - 14:00", True),
    ],
)
def test_only_a_line_that_dates_the_page_is_left_out(line, is_kept):
    _, text = title_and_text(f"<html><body><p>Notice</p><p>{line}</p></body></html>".encode(), "text/html", None)
    assert text.splitlines() == ["Notice", line][: 1 + is_kept]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ("<p>Café ouvert</p>".encode("cp1252"), {"Content_Type": "TEXT/HTML; charset=windows-1252"}),
        ('<html><meta charset="windows-1252"><body><p>Café ouvert</p></body></html>'.encode("cp1252"), {}),
        (
            '<?xml version="1.0" encoding="utf-8"?><html><body><p>Café ouvert</p></body></html>',
            {"Content_Type": "application/xhtml+xml; charset=utf-8"},
        ),
        ("Café ouvert", {}),
        ("Café ouvert", {"Content_Type": "text/plain; charset=nonsense"}),
        ("Café ouvert", {"Content_Type": "text/plain; charset=hex"}),
        ("\ufeffCafé ouvert", {"Content_Type": "application/json"}),
        (gzip.compress("<p>Café ouvert</p>".encode(), mtime=0), {"Content_Encoding": "gzip"}),
    ],
)
def test_pages_as_sites_send_them_read_the_same(read, site, body, headers):
    assert read(site.put("/a", body, **headers)).text == "Café ouvert"


def test_no_store_keeps_the_page_and_its_answers_out_of_the_store(summarise, site, clock):
    url = site.article("/a", "one")
    summarise(url), clock.advance("2h")
    site.article("/a", "two", Cache_Control="private, No-Store")
    results = [summarise.result(url) for _ in range(2)]
    assert [(each.source, each.data) for each in results] == [("live", "two")] * 2
    assert set(site.statuses()) == {200}
    assert site.asked[-1]["If-None-Match"] is None


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Cache_Control": "No-Cache"}, 0),
        ({"Cache_Control": "private, max-age=0, must-revalidate"}, 0),
        ({"Cache_Control": "max-age=soon"}, 0),
        ({"Pragma": "no-cache"}, 0),
        ({"Expires": "-1"}, 0),
        ({"Vary": "Accept, *"}, 0),
        ({"Cache_Control": 'max-age="60"', "Expires": "0"}, 60),
        ({"Cache_Control": "max-age=600, s-maxage=60"}, 60),
        ({"Cache_Control": "max-age=600", "Age": "540"}, 60),
        ({"Expires": "Mon, 01 Jan 2024 10:01:00 GMT", "Date": MONDAY}, 60),
        ({"Cache_Control": 'no-cache="Set-Cookie", max-age=60'}, 60),
        ({"Cache_Control": "max-age=" + "9" * 400}, 3_000),
    ],
)
def test_a_page_and_its_answer_last_no_longer_than_the_site_allows(summarise, site, clock, headers, seconds):
    url = site.article("/a", "up", **headers)
    summarise(url)
    site.article("/a", "down", **headers)
    if seconds:
        clock.advance(seconds - 1)
        assert summarise(url) == "up"
        clock.advance(1 if seconds == 60 else 601)
    assert summarise(url) == "down"


def test_no_cache_costs_a_conditional_get_and_no_model_call_even_if_a_304_does_not_repeat_it(summarise, site):
    url = site.article("/a", "up", Cache_Control="no-cache")
    summarise(url)
    site.article("/a", "up")
    assert [summarise.result(url).source for _ in range(3)] == ["renewed"] * 3
    assert site.statuses() == [200, 304, 304, 304]


def test_a_redirect_that_may_not_be_reused_is_followed_again(read, site):
    for name in "ab":
        site.article(f"/{name}", name, Cache_Control="max-age=600")
        assert read(site.put("/latest", status=302, Location=f"/{name}", Cache_Control="no-cache")).text == name


PROSE = "<h1>Kettle</h1>" + "<p>A fine steel kettle that boils water quickly, and then turns itself off.</p>" * 8
LAYOUTS = ["<main><article>{}</article></main>", "<article>{}</article>", '<div role="main">{}</div>', "<div>{}</div>"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("markup", "line"),
    [
        ('<p class="price promo">Now only 19.99</p>', "Now only 19.99"),
        ('<aside class="warning"><p>Do not immerse</p></aside>', "Do not immerse"),
        ("<aside>Recalled: fire risk</aside>", "Recalled: fire risk"),
        ("<footer><b>From</b> €20</footer>", "From €20"),
        ('<form class="sidebar"><button>Buy for $20</button></form>', "Buy for $20"),
        ('<div class="cookie-banner share" role="alert">Closed on Monday</div>', "Closed on Monday"),
    ],
)
def test_prices_and_warnings_are_kept_and_adverts_are_not(read, site, layout, markup, line):
    content = layout.format(f'{PROSE}{markup}<div class="ad-slot">Buy shoes</div>')
    text = read(site.put("/a", f"<html><body><nav>Home</nav>{content}<footer>About us</footer></body></html>")).text
    assert line in text.splitlines()
    assert [word for word in ("shoes", "Home", "About") if word in text] == []


def test_all_of_a_marked_article_is_kept_as_a_browser_shows_it(read, site):
    page = """<html><body><div role="alert">Shop closed</div><div>Sign in</div><main><h1>Bill 7</h1><!-- draft -->
        <div class="sponsor">Sponsor:  <b>Smith</b></div><p hidden>Sold out</p><div class="ad">Bike, <s>$9</s> $5</div>
        <table><tr><th>Size</th><td>2 l</td></tr></table><pre>if a:\n  b</pre></main></body></html>"""
    lines = ["Shop closed", "Bill 7", "Sponsor: Smith", "Bike, ~~$9~~ $5", "Size | 2 l", "if a:", "  b"]
    assert read(site.put("/a", page)).text.splitlines() == lines


def test_no_store_leaves_no_snapshot(cache, read, site):
    kept, barred = (
        read.result(site.article("/a", "one")),
        read.result(site.article("/b", "two", Cache_Control="no-store")),
    )
    assert cache.snapshot(kept.cache_id).cache_id == kept.cache_id
    with pytest.raises(useby.SnapshotNotFound):
        cache.snapshot(barred.cache_id)


@pytest.mark.parametrize("wait", ["86400", TUESDAY, "9" * 400])
def test_retry_after_holds_every_reader_back_from_the_site(cache, read, site, clock, wait):
    with pytest.raises(PageUnavailable, match="429") as failure:
        read(site.put("/a", status=429, Retry_After=wait, Date=MONDAY))
    assert failure.value.retry_after >= 86_400
    other, url = page_reader(cache, name="other", allow="127.0.0.1"), site.article("/b", "one")
    clock.advance("23h")
    with pytest.raises(PageUnavailable, match="another 3600 s"):
        other(url)
    assert site.statuses() == [429]
    clock.advance("1h")
    assert other(url).text == "one"


def test_a_failure_is_not_stored_and_stale_ok_falls_back(cache, read, site, clock):
    url = site.article("/a", "one")
    read(url), clock.advance("61m"), site.put("/a", status=500)
    with pytest.raises(PageUnavailable, match="500 Internal Server Error"):
        read(url)
    with cache.scope(freshness="stale-ok"):
        assert read.result(url).source == "stale"


def test_validators_go_only_to_the_page_that_gave_them(read, site, clock):
    for name in "ab":
        site.article(f"/{name}", name, etag=False, ETag='"1"')
    url = site.put("/latest", status=302, Location="/a", Set_Cookie="id=1")
    assert read(url).text == "a"
    clock.advance("2h"), site.put("/latest", status=302, Location="/b")
    result = read.result(url)
    assert (result.data.text, result.envelope()["sources"][0]["url"]) == ("b", f"{site.url}/b")
    assert not any(each["Cookie"] for each in site.asked)


def test_tenants_share_no_copy(cache, read, site):
    url = site.article("/a", "one")
    for tenant in "ab":
        with cache.scope(tenant=tenant):
            read(url)
    assert site.statuses() == [200, 200]


def test_size_redirects_and_kind_are_bounded(cache, site):
    read = page_reader(cache, allow="127.0.0.1", max_bytes=1000)
    for url, cause in [
        (site.put("/big", "x" * 1001), "larger than the limit of 1,000 bytes"),
        (site.put("/packed", gzip.compress(b"x" * 100_000, mtime=0), Content_Encoding="gzip"), "larger than the limit"),
        (site.put("/brotli", b"\x0b\x01", Content_Encoding="br"), "compressed as br"),
        (site.put("/loop", status=302, Location="/loop"), "more than 10 times"),
        (site.put("/pdf", "%PDF", Content_Type="application/pdf"), "application/pdf"),
    ]:
        with pytest.raises(Refused, match=cause):
            read(url)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_site_that_trickles_runs_out_of_time(cache, site, start):
    done = threading.Event()

    def trickle(handler):
        handler.wfile.write(start)
        while not done.wait(0.01):
            handler.wfile.write(b"x")

    site.pages["/a"] = trickle
    with pytest.raises(PageUnavailable, match=r"within 0\.2 s"):
        page_reader(cache, allow="127.0.0.1", timeout=0.2)(f"{site.url}/a")
    done.set()


@pytest.mark.parametrize(
    "reply", [b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", b"HTTP/1.1 304 Not Modified\r\n\r\n", b"hello", b""]
)
def test_a_broken_reply_is_no_page(read, site, reply):
    site.pages["/a"] = lambda handler: handler.wfile.write(reply)
    with pytest.raises(PageUnavailable):
        read(f"{site.url}/a")


def test_a_certificate_must_name_the_host_and_not_its_address(cache, site, monkeypatch):
    authority, server, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("shop.test").configure_cert(server)
    authority.configure_trust(client)
    site.finish_request = lambda sock, peer: type(site).finish_request(
        site, server.wrap_socket(sock, server_side=True), peer
    )
    monkeypatch.setattr("useby.sources.web.download._trust", lambda: client)
    monkeypatch.setattr("useby.sources.web.network.resolve", lambda *_: ["127.0.0.1"])
    site.article("/a", "one")
    read = page_reader(cache, allow="127.0.0.1")
    assert read(f"https://shop.test:{site.server_port}/a").text == "one"
    with pytest.raises(PageUnavailable, match="certificate"):
        read(f"https://other.test:{site.server_port}/a")


async def test_the_async_reader(cache, site):
    read, url = async_page_reader(cache, allow="127.0.0.1"), site.article("/a", "one")
    assert [(await read.result(url)).source for _ in range(2)] == ["live", "cached"]
    assert "one" in await read.labelled(url)


def test_a_key_in_a_url_is_sent_and_written_nowhere(site, clock, tmp_path):
    url = site.article("/a?api_key=sk-0123456789", "Tea is 3 euros.")
    with useby.Cache("sqlite:///store", clock=clock) as cache, cache.run("one"):
        read = page_reader(cache, allow="127.0.0.1")
        for _ in range(2):
            assert read(url).text == "Tea is 3 euros."
            clock.advance("5d")
        with pytest.raises(PageUnavailable, match="api_key=<secret"):
            read(url + "&gone")
    assert site.statuses() == [200, 304, 404]
    assert not any(b"sk-0123456789" in file.read_bytes() for file in (tmp_path / "store").iterdir())
