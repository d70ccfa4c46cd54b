"""The `git` family: the planner converts an operation into a script, which the executor runs."""
