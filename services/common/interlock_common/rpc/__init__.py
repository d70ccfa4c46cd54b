"""Helpers for RPC handlers and callers: idempotency, pagination, input validation and connection pooling."""
