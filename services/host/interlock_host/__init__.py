"""Runs the services in a process, and serves them over gRPC and HTTP."""
