"""The `terminal` family: analyzes and runs bash command lines."""
