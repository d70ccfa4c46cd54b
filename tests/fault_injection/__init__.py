"""The campaign: a team under load while its processes are killed, and checkers for the resulting history."""
