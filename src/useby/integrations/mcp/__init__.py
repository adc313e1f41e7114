"""A caching proxy in front of any MCP server."""

from useby.core.errors import missing_extra

try:
    from useby.integrations.mcp.proxy import Proxy
    from useby.integrations.mcp.servers import Server, server_at
except ImportError as error:
    raise missing_extra("mcp", error) from error

__all__ = ["Proxy", "Server", "server_at"]
