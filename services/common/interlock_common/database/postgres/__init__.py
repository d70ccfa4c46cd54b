"""The PostgreSQL implementation of `Database`. Only a team imports it."""
