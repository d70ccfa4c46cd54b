"""The client for executors, and the validation of what they return."""
