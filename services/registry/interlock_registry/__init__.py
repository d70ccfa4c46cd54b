"""The registry service: executors and their readiness, workspace placements and workflow packages."""
