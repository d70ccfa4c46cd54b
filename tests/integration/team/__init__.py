"""Several processes and machines on one PostgreSQL."""
