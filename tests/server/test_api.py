import base64
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from decimal import Decimal
from hashlib import sha256
from urllib.parse import quote

import apsw
import pytest
from prometheus_client.parser import text_string_to_metric_families
from server.serving import TOKEN, Shop, address_of, client_of, serving

import useby
from useby.core.base.units import HOUR
from useby.server.routing import MAX_BODY_BYTES
from useby.server.schemas import MAX_TAGS


@pytest.fixture(params=["sqlite", "fleet"])
def deployed(request, clock):
    """An agent and a server that share only their URLs."""
    url, ledger = "sqlite:///store", "sqlite:///store"
    if request.param == "fleet":
        url, ledger = request.getfixturevalue("redis_url"), request.getfixturevalue("postgres_url")
    with (
        useby.Cache(url, ledger=ledger, clock=clock) as agent,
        useby.Cache(url, ledger=ledger, clock=clock) as served,
        serving(served) as client,
    ):
        yield Shop(agent), client


def pages(client, path, query):
    while query:
        yield (page := client.get(path + query).json())
        query = page["next"]


def test_replay_gives_the_envelopes_data_and_the_exact_bytes(deployed, clock):
    shop, client = deployed
    values = [
        None,
        [1.0, -0.0, 1e300, 2**64 - 1, {1: "a", None: 2}],
        {"a": [1.0, 2**64 - 1, True]},
        "é\0\ud800",
        2**70,
        float("nan"),
        b"\xff",
        Decimal("1.10"),
        {(1, 2): {date(2027, 1, 2)}},
        "x" * 10**5,
    ]
    with shop.cache.scope(tenant="acme"):
        results = [shop.echo.result(value) for value in values]
    shop.flush()
    shop.cache.clear()
    urls = [f"/api/replay/{result.cache_id}" for result in results]
    for url, result in zip(urls, results, strict=True):
        replayed, exact = client.get(url), client.get(f"{url}?format=bytes")
        assert replayed.json()["data"] == result.envelope()["data"]
        assert exact.content == result.entry.value
        assert replayed.json()["sha256"] == (digest := sha256(exact.content)).hexdigest()
        assert exact.headers["repr-digest"] == f"sha-256=:{base64.b64encode(digest.digest()).decode()}:"
    with ThreadPoolExecutor(8) as pool:
        again = [response.json()["cache_id"] for response in pool.map(client.get, urls * 4)]
        assert again == [result.cache_id for result in results] * 4
        mixed = pool.map(client.get, [url + query for url in urls for query in ("", "?format=bytes")])
        assert [each.content for each in mixed][1::2] == [result.entry.value for result in results]
        shop.cache.archive.ledger.erase("acme", clock())
        urls += [f"{url}?format=bytes" for url in urls]
        assert {response.status_code for response in pool.map(client.get, urls)} == {404}
    assert client.get("/api/replay/%00").status_code == 404


def test_runs_and_steps_come_in_pages(deployed, clock):
    shop, client = deployed
    ids = ["a/b", "?&#=%", "é 1", "null", "same", "same"]
    for number, id in enumerate(ids):
        clock.advance(number % 2)  # some start together
        with shop.cache.scope(tenant=f"t{number % 2}"), shop.cache.run(id):
            answer = shop.ask.result("kettle")
            shop.echo(os.urandom(20_000).hex())
    listed = [run["id"] for page in pages(client, "/api/runs", "?limit=2") for run in page["runs"]]
    assert sorted(listed) == sorted(ids)
    for query in ("?limit=1&tenant=t1", f"?limit=2&saw={answer.cache_id}"):
        assert [run["id"] for page in pages(client, "/api/runs", query) for run in page["runs"]] == ids[::-2]
    for id in ids[:4]:
        found = pages(client, f"/api/runs/{quote(id, safe='')}", "?limit=2")
        steps = [(step["name"], step["data"]) for page in found for step in page["steps"]]
        assert steps == [("price", 10), ("ask", "The kettle costs 10."), ("echo", None)]
    assert client.get("/api/runs/same").status_code == 409
    long = client.get("/api/runs/same?tenant=t0").json()["steps"][-1]
    assert len(client.get(f"/api/replay/{long['cache_id']}").json()["data"]) == 40_000


def test_invalidation_and_the_bump_reach_the_agent(deployed):
    shop, client = deployed
    assert [shop.ask("kettle"), shop.price("mug")] == ["The kettle costs 10.", 0]
    shop.prices |= {"kettle": 12, "mug": 3}
    assert client.post("/api/invalidate", json={"tags": ["price:kettle"] * 2}).json() == {"invalidated": 1}
    assert [shop.ask("kettle"), shop.price("mug")] == ["The kettle costs 12.", 0]
    assert client.post("/api/bump").json() == {"bumped": True}
    assert shop.price("mug") == 3
    assert client.get("/health").json() == {"store": True, "ledger": True}


def test_statistics_agree_everywhere_and_keep_their_hours(deployed, clock):
    shop, client = deployed
    for hits in (3, 0, 1):
        for _ in range(hits + 1):
            shop.ask(hits)
        shop.flush()
        clock.advance(HOUR)
    assert client.get("/api/stats").json()["functions"] == shop.cache.stats()["functions"]
    periods = client.get("/api/stats/history").json()["periods"]
    points = [each["functions"].get("ask") for each in periods[-4:]]
    assert [point and (point["reads"], point["hit_rate"], point["usd_saved"]) for point in points] == [
        *[(4, 0.75, 0.75), (1, 0, 0), (2, 0.5, 0.25), None]
    ]
    for span in ("7d", "31d"):
        periods = client.get(f"/api/stats/history?span={span}").json()["periods"]
        assert sum(each["total"]["usd_saved"] for each in periods) == 1
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["useby_reads_total", "ask", "answer", "hit"] == 4
    assert samples["useby_misses_total", "ask", "answer", "cold"] == 3
    assert samples["useby_saved_usd_total", "ask", "answer"] == 1
    assert samples["useby_hit_age_seconds_bucket", "ask", "answer", "+Inf"] == 4


def test_staleness_is_charted_when_the_changes_happened(cache, operator, clock):
    source = {"value": 0}
    feed = cache.tool(volatility="minutes-fresh", name="feed")(lambda: source["value"])
    clock.advance(HOUR - clock() % HOUR)
    for is_changing in (False, True):
        for tick in range(359):
            source["value"] += is_changing and tick % 12 == 0
            feed()
            clock.advance(10)
        cache.home.statistics.flush()
        clock.advance(10)
    periods = operator.get("/api/stats/history").json()["periods"]
    quiet, busy = (each["layers"]["tool"]["stale_rate"] for each in periods[-3:-1])
    assert quiet == 0
    assert busy / 2 == pytest.approx(cache.stats()["functions"]["feed"]["staleness"]["rate"])
    assert busy > 0.1


def test_a_bad_invalidation_changes_nothing_and_says_why(shop, operator):
    shop.price("kettle")
    for body, status, cause in [
        (b"", 400, "truncated"),
        (b'{"tag": "price:kettle"}', 400, "unknown field `tag`"),
        (b'{"tags": "price:kettle"}', 400, "Expected `array`"),
        (b'{"tags": ["price:kettle", ""]}', 400, "tags[1]"),
        (b'{"tags": ["price:kettle", "\xff"]}', 400, "utf-8"),
        (b'{"tags": [' + b'"price:kettle",' * MAX_TAGS + b'"x"]}', 400, "10,000"),
        (b" " * MAX_BODY_BYTES + b'{"tags": ["price:kettle"]}', 413, "1 MiB"),
        (iter([b" " * MAX_BODY_BYTES, b'{"tags": ["price:kettle"]}']), 413, "1 MiB"),
    ]:
        response = operator.post("/api/invalidate", content=body)
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    assert shop.price.result("kettle").source == "cached"
    most = '\ufeff{"tags": [' + "".join(f'"t{number}",\r\n' for number in range(MAX_TAGS - 1)) + '"price:kettle"]}'
    assert operator.post("/api/invalidate", content=most).json() == {"invalidated": MAX_TAGS}
    assert shop.price.result("kettle").source == "live"


def test_a_bad_query_is_named(operator):
    for query, cause in [
        ("limit=201", "limit"),
        ("tennant=a", "tennant"),
        ("id=a&id=b", "twice"),
        ("before=nan", "bef"),
    ]:
        response = operator.get(f"/api/runs?{query}")
        assert (response.status_code, cause in response.json()["error"]) == (400, True)
    assert operator.get("/api/runs?id=" + "x" * 40_000).status_code == 414
    assert (operator.get("/api/bump").status_code, operator.get("/nothing").status_code) == (405, 404)


def test_a_store_that_is_down_is_reported_and_not_acknowledged(own_redis):
    with useby.Cache(own_redis.url) as cache, serving(cache) as client, client_of(client.base_url) as stranger:
        assert stranger.get("/health").json() == {"store": True, "ledger": None}
        assert "USEBY_LEDGER" in client.get("/runs").text
        assert "USEBY_LEDGER" in client.get("/api/replay/x").json()["error"]
        own_redis.process.kill()
        own_redis.process.wait()
        assert (health := stranger.get("/health")).status_code == 503
        assert str(own_redis.port) not in health.text
        assert client.post("/api/invalidate", json={"tags": ["a"]}).status_code == 503
        assert client.post("/api/bump").status_code == 503
        assert {client.get(url).status_code for url in ("/", "/contract", "/metrics", "/api/stats")} == {503}


def test_a_damaged_snapshot_fails_alone_and_a_damaged_ledger_is_unhealthy(shop, cache, operator, stranger):
    ids = [shop.echo.result(number).cache_id for number in range(16)]
    link = shop.echo.result(0).envelope()["evidence_url"]
    shop.flush()
    path = cache.archive.ledger.where
    with closing(apsw.Connection(path)) as database:
        database.execute("UPDATE snapshots SET body = x'00' WHERE cache_id = ?", ids[:1])
        with ThreadPoolExecutor(16) as pool:
            statuses = [each.status_code for each in pool.map(operator.get, [f"/api/replay/{id}" for id in ids])]
        assert statuses == [503] + [200] * 15
        assert (refusal := stranger.get(link)).status_code == 503 and path not in refusal.text
        database.execute("DROP TABLE snapshots")
    assert stranger.get("/health").json() == {"store": True, "ledger": False, "error": "The ledger is unavailable."}


def test_schemathesis_finds_no_fault(shop, cache, operator, tmp_path):
    with cache.scope(tenant="acme"), cache.run("ticket"):
        result = shop.ask.result("kettle")
        shop.ask("kettle")
        cache.note("thinking")
        with pytest.raises(ZeroDivisionError):
            cache.tool(volatility="static", name="broken")(lambda: 1 / 0)()
    shop.flush()

    # Random ids find nothing, so the answers to real ones are checked here.
    import jsonschema

    document = operator.get("/openapi.json").json()
    for path, url in {
        "/api/replay/{cache_id}": result.envelope()["replay_endpoint"],
        "/api/runs/{id}": "/api/runs/ticket",
        "/evidence/{cache_id}": result.envelope()["evidence_url"] + "&format=json",
    }.items():
        schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(answer := operator.get(url).json(), schema | {"components": document["components"]})
        assert answer.keys() == document["components"]["schemas"][schema["$ref"].split("/")[-1]]["properties"].keys()

    command = [os.path.join(os.path.dirname(sys.executable), "schemathesis"), "run", "--checks", "all"]
    command += [f"{address_of(operator)}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"]
    command += ["--max-examples", os.environ.get("TEST_EXAMPLES", "10"), "--seed", "1", "--phases", "coverage,fuzzing"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(document['paths'])}" in done.stdout
