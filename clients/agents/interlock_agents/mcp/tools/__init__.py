"""The MCP tools, one group a module. Models read their names, parameters and docstrings."""
