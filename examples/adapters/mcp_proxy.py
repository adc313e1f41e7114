"""An MCP client that reaches its server through `useby mcp`. With the argument "serve", this file is the server."""

import asyncio
import sys

from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer
from shop import CONTRACT, get_stock, place_order


def serve() -> None:
    server = MCPServer("shop", log_level="ERROR")
    server.add_tool(get_stock)
    server.add_tool(place_order)
    server.run()


async def main() -> None:
    proxy = ["-m", "useby", "mcp", "--contract", str(CONTRACT), "--url", "memory://"]
    arguments = [*proxy, "--", sys.executable, __file__, "serve"]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:
        for name in ("get_stock", "get_stock", "place_order", "get_stock"):
            result = await client.call_tool(name, {"sku": "kettle"})
            print(result.content[0].text, (result.meta or {}).get("dev.useby/cache", {}).get("source", ""))


if sys.argv[1:] == ["serve"]:
    serve()
else:
    asyncio.run(main())
