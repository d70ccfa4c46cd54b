"""Workspaces, plans, the journal, backups and undo."""
