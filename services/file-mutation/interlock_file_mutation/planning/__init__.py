"""Turns a proposal into a change set and a preview, without writing to the workspace."""
