"""Reads, backs up and restores a repository's refs, index, stash and objects, so that undo covers git."""
