"""Authenticates, rate-limits and authorizes calls, and passes them to this process's servicers."""
