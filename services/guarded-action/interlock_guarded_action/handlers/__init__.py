"""The logic of each group of RPCs. Handlers change an action only through ActionLifecycle."""
