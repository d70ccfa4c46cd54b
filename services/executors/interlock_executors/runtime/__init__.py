"""Shared by both executors: at-most-once runs, capture, the sandbox and the process environment."""
