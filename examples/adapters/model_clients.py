"""Wrap an OpenAI and an Anthropic client. Leave out base_url and api_key to use the real APIs."""

import anthropic
import openai

import useby
from useby.integrations.llm import wrap
from useby.testing.model_server import ModelServer

messages = [{"role": "user", "content": "What is a kettle for?"}]

with ModelServer() as server, useby.Cache("memory://") as cache:
    gpt = wrap(openai.OpenAI(base_url=server.openai_url, api_key="none"), cache, volatility="hours-fresh")
    claude = wrap(anthropic.Anthropic(base_url=server.url, api_key="none"), cache, volatility="hours-fresh")

    for _ in range(2):
        reply = gpt.chat.completions.with_raw_response.create(model="gpt-4o", messages=messages)
        print(reply.parse().choices[0].message.content, reply.headers["x-useby-source"])

        with claude.messages.stream(model="claude-haiku-4-5", max_tokens=100, messages=messages) as stream:
            print("".join(stream.text_stream), stream.response.headers["x-useby-source"])

    print(f"saved ${cache.stats()['total']['usd_saved']:.5f}")
