"""Plans the reversal of earlier actions, preserving later edits."""
