"""A Pydantic AI agent whose tools are cached as shop.toml says."""

from pydantic_ai import Agent, FunctionToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from shop import CONTRACT, QUESTION, get_stock, place_order, shopper

import useby
from useby.integrations.pydantic_ai import CachedToolset
from useby.testing.model_server import ModelServer

with ModelServer(shopper) as server, useby.Cache("memory://", contract=CONTRACT) as cache:
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=server.openai_url, api_key="none"))
    agent = Agent(model, toolsets=[CachedToolset(FunctionToolset([get_stock, place_order]), cache)])
    print(agent.run_sync(QUESTION).output)
