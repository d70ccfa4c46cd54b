"""Content-addressed storage of file contents: the backups, and a per-job cache."""
