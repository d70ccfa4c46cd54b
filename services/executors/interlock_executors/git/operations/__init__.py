"""One planning function for each git operation. Each validates its request and returns a `GitScript`."""
