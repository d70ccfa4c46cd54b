"""The guarded workspaces: registration, lookup, root locks and policy files."""
