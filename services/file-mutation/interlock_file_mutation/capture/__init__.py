"""Records what a command does to a workspace as a change set, by comparing scans with a stored baseline."""
