"""The event log and Watch."""
