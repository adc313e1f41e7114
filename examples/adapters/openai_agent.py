"""An OpenAI Agents agent whose tools are cached as shop.toml says."""

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI
from shop import CONTRACT, QUESTION, get_stock, place_order, shopper

import useby
from useby.integrations.openai_agents import wrap_tools
from useby.testing.model_server import ModelServer

with ModelServer(shopper) as server, useby.Cache("memory://", contract=CONTRACT) as cache:
    model = OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=server.openai_url, api_key="none"))
    agent = Agent("shop", model=model, tools=wrap_tools([function_tool(get_stock), function_tool(place_order)], cache))
    print(Runner.run_sync(agent, QUESTION, run_config=RunConfig(tracing_disabled=True)).final_output)
