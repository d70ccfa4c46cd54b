"""File system primitives: symlink-safe access, renames, leases, locks and ignore rules."""
