"""Edits JSON and TOML configuration files, preserving their comments and formatting."""
