"""Executor registrations, their validation and their readiness."""
