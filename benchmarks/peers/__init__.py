"""The same jobs, done with other tools."""
