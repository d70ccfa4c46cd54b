"""Runs deliveries: the state machine, steps, goals and agent turns."""
