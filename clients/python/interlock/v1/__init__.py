"""Generated from protos/interlock/v1."""
