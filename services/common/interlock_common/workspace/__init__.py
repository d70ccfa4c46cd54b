"""Paths, patterns, diffs and git repositories in a workspace.

Hooks import `directory_identity` with only the standard library, so this module must import nothing.
"""
