"""The delivery service, which runs workflows by orchestrating the other services."""
