"""A gateway's store never answers a wrapped client, whose scopes, tags and rejections it knows nothing of."""

import asyncio

import openai
import pytest
from gateway.gateways import chat

import useby
from useby.integrations.llm import wrap


@pytest.mark.parametrize("mode", ["on", "off", "shadow"])
def test_a_strict_read_reaches_the_provider(serve, clock, mode):
    gateway = serve(volatility="hours-fresh")
    with useby.Cache("memory://", clock=clock, mode=mode) as own:
        plain = openai.OpenAI(base_url=f"{gateway.url}/openai/v1", api_key="a-key", max_retries=0)
        with wrap(plain, own, volatility="hours-fresh") as client, own.scope(freshness="strict"):
            said = [client.chat.completions.create(**chat()).choices[0].message.content for _ in range(3)]
    assert said == ["Reply 1", "Reply 2", "Reply 3"]
    assert gateway.stop().hits == 1  # from then on, the client asks for none


def test_a_stream_that_the_gateway_has_stored_is_not_taken_for_new(serve, clock):
    gateway = serve(volatility="hours-fresh")

    async def said(client):
        stream = await client.chat.completions.create(**chat(stream=True))
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices])

    async def main(own):
        async with openai.AsyncOpenAI(base_url=f"{gateway.url}/openai/v1", api_key="a-key", max_retries=0) as plain:
            first = await said(plain)
            clock.advance(600)
            client = wrap(plain, own, volatility="hours-fresh")
            return [first, await said(client), await said(client)]

    with useby.Cache("memory://", clock=clock) as own:
        assert asyncio.run(main(own)) == ["Reply 1", "Reply 2", "Reply 2"]


def test_neither_cache_records_a_key_that_is_in_a_url(serve, clock, tmp_path, caplog):
    request = chat("Read https://files.test/a?X-Amz-Signature=signed-0123456789")
    with useby.Cache("sqlite:///theirs", clock=clock) as theirs, useby.Cache("sqlite:///own", clock=clock) as own:
        gateway = serve(theirs, volatility="hours-fresh")
        plain = openai.OpenAI(
            base_url=f"{gateway.url}/openai/v1",
            api_key="a-key",
            default_query={"key": "google-0123456789"},
            default_headers={"x-useby-run": "passed"},
        )
        with wrap(plain, own, volatility="hours-fresh") as client:
            for block in (own.run, own.replay):
                with block("one"):
                    assert client.chat.completions.create(**request).choices[0].message.content == "Reply 1"
        gateway.stop()
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"files.test" in written
    assert b"-0123456789" not in written + caplog.text.encode()
