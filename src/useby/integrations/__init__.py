"""Adapters for model clients, MCP and agent frameworks. They call the engine, and hold no freshness logic."""
