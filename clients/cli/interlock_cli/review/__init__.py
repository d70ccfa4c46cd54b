"""Interactive review: keyboard input, confirmation, grants and partial approval."""
