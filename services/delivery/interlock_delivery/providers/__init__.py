"""Starts agents in a sandbox, and drives them through ACP or Codex's app server protocol."""
