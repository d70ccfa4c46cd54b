"""Terminal output: escaping, labels, tables, diffs and errors."""
