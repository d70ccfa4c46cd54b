"""The checks of connected agents that `interlock doctor` runs."""
