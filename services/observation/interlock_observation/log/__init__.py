"""The stored event log: cursors, batches, the tail cache and retention."""
