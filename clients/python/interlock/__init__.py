"""Clients for Interlock, the guarded execution layer for coding agents."""

from interlock.async_client import AsyncClient
from interlock.client import Client
from interlock.errors import InterlockError

__all__ = ["AsyncClient", "Client", "InterlockError"]
