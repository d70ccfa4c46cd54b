"""Finds what a shell line could destroy that undo could not restore."""
