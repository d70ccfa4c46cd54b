"""The schema of the settings, and the parsing and validation of TOML files."""
