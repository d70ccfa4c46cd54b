"""Checks of the settings and the server, for `doctor`, `config` and `service`."""
