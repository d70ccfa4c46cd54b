"""Workflow packages: their schema, versions and archive format."""
