"""Connects agents to Interlock, keeps the server running, and checks that all of it works."""
