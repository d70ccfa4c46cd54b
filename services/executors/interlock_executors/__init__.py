"""The terminal and git executors."""
