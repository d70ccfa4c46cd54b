"""Commits every change to an action, and supervises its runs."""
