"""A LangChain agent whose tools are cached as shop.toml says."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from shop import CONTRACT, QUESTION, get_stock, place_order, shopper

import useby
from useby.integrations.langchain import CacheMiddleware
from useby.testing.model_server import ModelServer

with ModelServer(shopper) as server, useby.Cache("memory://", contract=CONTRACT) as cache:
    model = ChatOpenAI(model="gpt-4o", base_url=server.openai_url, api_key="none")
    agent = create_agent(model, [get_stock, place_order], middleware=[CacheMiddleware(cache)])
    print(agent.invoke({"messages": QUESTION})["messages"][-1].content)
