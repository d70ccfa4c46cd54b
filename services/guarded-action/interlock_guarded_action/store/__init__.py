"""The tables of actions, output and policy state, with their migrations and queries."""
