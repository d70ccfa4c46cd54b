"""The MCP server: the official filesystem server's tools and a few more, with every effect guarded."""
