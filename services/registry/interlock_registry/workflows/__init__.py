"""Workflow packages: the store, and the sources that they come from."""
