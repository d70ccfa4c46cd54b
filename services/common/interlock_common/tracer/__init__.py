"""Traces the writes of a process tree with seccomp user notification, and keeps before-images in a spool.

Supervisors import this package under `python -I -S`, so it uses only the standard library.
"""
