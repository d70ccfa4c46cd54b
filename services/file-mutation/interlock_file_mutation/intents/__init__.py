"""Intents, which reserve paths for a session, and delivery locks, which reserve a workspace."""
