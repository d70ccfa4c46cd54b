"""Connects coding agents to Interlock: hook adapters and the MCP server."""
