"""Static analysis of a shell line: the paths that it accesses, and whether it is read-only."""
