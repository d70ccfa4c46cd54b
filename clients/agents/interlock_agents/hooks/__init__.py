"""Agent hooks that propose each call of a built-in tool to Interlock before it runs.

This package starts on every tool call. It imports only the standard library, and not even `typing`.
"""
