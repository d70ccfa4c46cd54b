"""Verdicts, grants, the freeze, revocations, and the filters on what a caller may see."""
